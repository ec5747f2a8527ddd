"""Turns the plugin on, in a Python process that has CWL_CLEANUP set.

Most such processes are not runners, so this imports next to nothing until it knows.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType

from .runners import MAIN_MODULES, collector, install, patching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .client.run import Run

# These two pass between environments that may hold different releases, so their formats are fixed.
PROBE = "_CWL_CLEANUP_PROBE"
"""Set by `run` and `doctor` to ask a runner command whether the hook works in its environment."""
HANDED_OVER = "_CWL_CLEANUP_SETTINGS"
"""Set by `run` for a runner in another environment: flags, and variables to put back."""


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
        from .api import enable_with
        from .core import settings

        note_exit_status(enable_with(settings.resolve(_handed_over()), runner))


def note_exit_status(run: Run) -> None:
    """For a process that is a runner's command: what its `main` returns goes into the report."""

    def wrap_main(module: ModuleType) -> None:
        @patching.wrap(module, "main")
        def main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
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

    @patching.wrap(module, "main")
    def main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
        from .api import Scope
        from .client import context
        from .client.exits import exit_code, exit_status
        from .core.errors import Cancelled

        if context.current() or not _is_on():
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


def _protect_factory(module: ModuleType) -> None:
    """A document is loaded before its scope opens, and its hint must be understood by then."""
    if not _is_on():
        return
    install()

    @patching.wrap(patching.require(module, "Callable"), "__call__", "self")
    def call(original: Callable[..., Any], /, *args: Any, **inputs: Any) -> Any:
        from .api import Scope
        from .client import context

        if context.current():
            return original(*args, **inputs)
        with Scope():
            return original(*args, **inputs)


def _answer_probe(runner: str, depth: str) -> None:
    import json

    from .runners import check_patches, compiled

    answer: dict[str, object] = {"python": sys.executable, "parent": os.getppid()}
    if depth == "seams":  # The released word for the places that we patch.
        answer["version"], answer["problem"] = check_patches(runner)
        answer["is_compiled"] = compiled.is_installed("cwltool.job")
    print(PROBE, json.dumps(answer), flush=True)
    os._exit(0)
