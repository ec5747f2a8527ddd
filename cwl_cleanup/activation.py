"""Turns the plugin on, in a Python process that has CWL_CLEANUP set.

Most such processes are not runners, so this imports next to nothing until it knows.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType

from .runners import MAIN_MODULES, collector, patching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .client.run import Run
    from .core.settings import Settings

# These two pass between environments that may hold different releases, so their formats are fixed.
PROBE = "_CWL_CLEANUP_PROBE"
"""Set by `run` and `doctor` to ask a runner command whether the hook works in its environment."""
HANDED_OVER = "_CWL_CLEANUP_SETTINGS"
"""Set by `run` for a runner in another environment: flags, and variables to put back."""

_has_warned = False


def activate(runner: str | None) -> None:
    """Make this process one run if it is the named runner command. Raises CleanupError.

    Any other process gets a scope around each call of a runner's `main`, or of a tool that
    `cwltool.factory` made.
    """
    if runner is None:
        for module in MAIN_MODULES.values():
            patching.when_imported(module, _protect_main)
        patching.when_imported("cwltool.factory", _protect_factory)
    elif _is_on():
        if PROBE in os.environ:
            _answer_probe(runner, os.environ[PROBE])
        from .core import settings

        command = [sys.executable, *sys.orig_argv[1:]]
        protect_command(settings.resolve(_handed_over()), runner, command)


def protect_command(chosen: Settings, name: str | None, command: list[str]) -> None:
    """Make this process one run. It is about to import a runner and call it, as `command` does.

    If that runner cannot be patched, its import runs the command under one keeper, and then exits.
    """
    from .api import enable_with
    from .client import whole_command
    from .core.errors import CleanupError
    from .runners import protection
    from .system import system

    collector.expect_imports()
    run = enable_with(chosen, name, system.inheritable_files())
    is_called = False

    def run_unpatched(problem: str) -> None:
        if is_called:  # It may have done some of its work, which must not be done twice.
            raise CleanupError(problem)
        whole_command.note_unpatched(run, *protection.split(problem))
        env = system.original_environment()
        env.pop("CWL_CLEANUP", None)
        sys.exit(whole_command.keep(run, command, env))

    protection.install(run_unpatched)

    def wrap_main(module: ModuleType) -> None:
        @patching.wrap(module, "main")
        def main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
            nonlocal is_called
            is_called = True
            return _noting_status(run, lambda: original(*args, **kwargs))

    for module in MAIN_MODULES.values():
        patching.when_imported(module, wrap_main)
        patching.when_imported(module, collector.skip_imports)


def _noting_status(run: Run, main: Callable[[], int]) -> int:
    try:
        run.exit_status = status = main()
    except SystemExit as error:
        run.exit_status = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise
    return status


def _is_on() -> bool:
    from .core import settings

    return bool(settings.parse(settings.SWITCH, os.environ.get("CWL_CLEANUP", 0), "CWL_CLEANUP"))


def _handed_over() -> dict[str, object]:
    if HANDED_OVER not in os.environ:
        return {}
    import json

    handed = json.loads(os.environ.pop(HANDED_OVER))
    del os.environ["CWL_CLEANUP"]  # Tools may inherit the environment, so it must be as it was.
    os.environ.update(handed["restore"])
    return dict(handed["settings"])


def _protect_main(module: ModuleType) -> None:
    """For a script or a server that calls a runner's `main` itself."""

    def main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
        from .api import Scope
        from .client import context
        from .client.exits import exit_code, exit_status
        from .core.errors import Cancelled

        if context.current() or not (_is_on() and _can_protect()):
            return original(*args, **kwargs)
        scope = Scope()
        try:
            with scope:
                run = context.current()
                assert run
                run.decides_exit = True
                return _noting_status(run, lambda: original(*args, **kwargs))
        except Cancelled:  # The caller knows nothing of us, and expects an exit code.
            return exit_code(exit_status(scope.report.cause)) if scope.report else 1

    if hasattr(module, "main"):
        patching.wrap(module, "main")(main)
    elif _is_on():
        _can_protect()  # It says what has moved.


def _protect_factory(module: ModuleType) -> None:
    """A document is loaded before its scope opens, and its hint must be understood by then."""
    if not (_is_on() and _can_protect()):
        return

    @patching.wrap(module.Callable, "__call__")
    def call(original: Callable[..., Any], /, *args: Any, **inputs: Any) -> Any:
        from .api import Scope
        from .client import context

        if context.current() or not _can_protect():
            return original(*args, **inputs)
        with Scope():
            return original(*args, **inputs)


def _can_protect() -> bool:
    """A call within someone else's program cannot be moved under a keeper, so it runs as stock."""
    global _has_warned
    from .client.log import warn
    from .core.errors import CleanupError
    from .runners import protection

    try:
        protection.install()
    except CleanupError as error:
        if not _has_warned:
            problem, remedy = protection.split(str(error))
            warn(
                f"{problem}. For now nothing that it starts is protected; `cwl-cleanup run` in "
                f"front of this program would end its processes. To mend: {remedy}"
            )
        _has_warned = True
        return False
    return True


def _answer_probe(runner: str, depth: str) -> None:
    import json

    from .runners import compiled, protection

    answer: dict[str, object] = {"python": sys.executable, "parent": os.getppid()}
    if depth == "seams":  # The released word for the places that we patch.
        answer["version"] = protection.load("toil" if "toil" in runner else "cwltool")
        answer["problem"], answer["skipped"] = protection.problem, protection.skipped
        answer["is_compiled"] = compiled.is_installed("cwltool.job")
    print(PROBE, json.dumps(answer), flush=True)
    os._exit(0)
