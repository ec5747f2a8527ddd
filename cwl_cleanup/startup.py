"""What the start-up hook runs, in every Python process that has CWL_CLEANUP set.

Most of those are not runners, so this imports next to nothing until it knows.
"""

import os
import sys

RUNNER_COMMANDS = ("cwltool", "cwl-runner", "toil-cwl-runner", "cwltoil")
RUNNER_MODULES = ("cwltool", "cwltool.main", "toil.cwl.cwltoil")
_OUR_RUNNERS = {*RUNNER_COMMANDS, *RUNNER_MODULES} - {"cwl-runner"}

_activated = False


def activate() -> None:
    """Turn the plugin on, if the variable says so. Every release must keep this name.

    It may run twice: from the .pth and the .start file, or for lib and lib64.
    """
    global _activated
    if _activated:
        return
    if os.environ.get("CWL_CLEANUP", "").strip().lower() in ("", "0"):
        _undo_import()
        return
    _activated = True
    runner = _runner_name()
    try:
        from . import activation

        activation.activate(runner)
    except Exception as error:
        if runner is None:
            return  # pip, say, must not suffer for a runner's bad setting
        # `site` would print this and carry on, and the workflow would run unprotected.
        sys.stderr.write(f"cwl-cleanup: {error}\n")
        sys.stderr.flush()
        os._exit(2)


def is_runner_command(path: str) -> bool:
    """Whether this command is cwltool or Toil. It may read the file, and never raises."""
    name = os.path.basename(path)
    if name != "cwl-runner":
        return name in RUNNER_COMMANDS
    # That is the standard's name for any implementation, so we look at what the script starts.
    try:
        with open(path, "rb") as script:
            lines = script.read(1 << 16).splitlines()[1:]
    except OSError:
        return False
    words = {word.strip(b"'\"").rpartition(b"/")[2] for line in lines for word in line.split()}
    return any(word.decode("latin-1").partition("(")[0] in _OUR_RUNNERS for word in words)


def _undo_import() -> None:
    """Only the hook has imported us, so a compiled cwltool must stay compiled.

    The modules are forgotten too, so that the program's own `import cwl_cleanup` takes effect.
    """
    if {name for name in sys.modules if name.startswith("cwl_cleanup.")} == {__name__}:
        sys.meta_path[:] = (f for f in sys.meta_path if f.__module__ != __package__)
        del sys.modules["cwl_cleanup"], sys.modules[__name__]


def _runner_name() -> "str | None":
    first = sys.argv[0] if getattr(sys, "argv", None) else ""
    if first == "-m":
        module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
        return module if module in RUNNER_MODULES else None
    return os.path.basename(first) if is_runner_command(first) else None
