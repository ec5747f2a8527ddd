"""What the start-up hook runs, in every Python process that has CWL_CLEANUP set.

Most of those are not runners, so this imports next to nothing until it knows.
"""

import os
import sys

RUNNER_COMMANDS = ("cwltool", "cwl-runner", "toil-cwl-runner", "cwltoil")
RUNNER_MODULES = ("cwltool", "cwltool.main", "toil.cwl.cwltoil")

_activated = False


def activate() -> None:
    """Turn the plugin on, if the variable says so. Every release must keep this name.

    It may run twice: from the .pth and the .start file, or for lib and lib64.
    """
    global _activated
    if _activated or os.environ.get("CWL_CLEANUP", "").strip().lower() in ("", "0"):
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


def _runner_name() -> "str | None":
    first = sys.argv[0] if getattr(sys, "argv", None) else ""
    if first == "-m":
        module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
        return module if module in RUNNER_MODULES else None
    return os.path.basename(first) if os.path.basename(first) in RUNNER_COMMANDS else None
