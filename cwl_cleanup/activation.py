"""Turns the plugin on, in a Python process that has CWL_CLEANUP set.

Most such processes are not runners, so this imports next to nothing until it knows.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType

from .runners import MAIN_MODULES, patching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# These two pass between environments that may hold different releases, so their formats are fixed.
PROBE = "_CWL_CLEANUP_PROBE"
"""Set by `run` and `doctor` to ask a runner command whether the hook works in its environment."""
HANDED_OVER = "_CWL_CLEANUP_SETTINGS"
"""Set by `run` for a runner in another environment: flags, and variables to put back."""


def activate(runner: str | None) -> None:
    """Make this process one run if it is the named runner command. Raises CleanupError.

    Any other process gets a scope around each call of a runner's `main`.
    """
    if runner is None:
        for module in MAIN_MODULES.values():
            patching.when_imported(module, _protect_main)
    elif _is_on():
        if PROBE in os.environ:
            _answer_probe(runner, os.environ[PROBE])
        from .api import enable_with
        from .core import settings

        enable_with(settings.resolve(_handed_over()), runner)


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
                return original(*args, **kwargs)
        except Cancelled:  # The caller knows nothing of us, and expects an exit code.
            return exit_code(exit_status(scope.report.cause)) if scope.report else 1


def _answer_probe(runner: str, depth: str) -> None:
    import json

    from .runners import check_patches

    answer: dict[str, object] = {"python": sys.executable, "parent": os.getppid()}
    if depth == "seams":  # The released word for the places that we patch.
        answer["version"], answer["problem"] = check_patches(runner)
    print(PROBE, json.dumps(answer), flush=True)
    os._exit(0)
