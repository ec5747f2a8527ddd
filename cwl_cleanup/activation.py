"""Turns the plugin on for a process that has CWL_CLEANUP set."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from . import startup
from .runners import patching as seams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAIN_MODULES = ("cwltool.main", "toil.cwl.cwltoil")


def activate(runner: str | None) -> None:
    if runner is None:
        for module in _MAIN_MODULES:
            seams.when_imported(module, _protect_main)
    elif _is_on():
        if startup.PROBE in os.environ:
            _answer_probe(runner, os.environ[startup.PROBE])
        from .client.guard import start
        from .client.scope import Scope

        start(Scope(**_handed_over()), name=runner)


def _is_on() -> bool:
    from .core import settings

    return bool(settings.parse(settings.SWITCH, os.environ.get("CWL_CLEANUP", 0), "CWL_CLEANUP"))


def _handed_over() -> dict[str, object]:
    if startup.HANDED_OVER not in os.environ:
        return {}
    import json

    handed = json.loads(os.environ.pop(startup.HANDED_OVER))
    del os.environ["CWL_CLEANUP"]  # tools may inherit the environment, so it must be as it was
    os.environ.update(handed["restore"])
    return dict(handed["settings"])


def _protect_main(module: ModuleType) -> None:
    """For a script or a server that calls a runner's `main` itself."""

    @seams.wrap(module, "main")
    def main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
        from .client import context
        from .client.guard import exit_code, exit_status
        from .client.scope import Scope
        from .core.errors import Cancelled

        if context.current() or not _is_on():
            return original(*args, **kwargs)
        scope = Scope()
        try:
            with scope:
                return original(*args, **kwargs)
        except Cancelled:  # the caller knows nothing of us, and expects an exit code
            return exit_code(exit_status(scope._cause)) if scope._cause else 1


def _answer_probe(runner: str, depth: str) -> None:
    import json

    answer = check_seams(runner) if depth == "seams" else {}
    answer |= {"python": sys.executable, "parent": os.getppid()}
    print(startup.PROBE, json.dumps(answer), flush=True)
    os._exit(0)


def check_seams(runner: str) -> dict[str, object]:
    from importlib import import_module, metadata

    from .core.errors import CleanupError
    from .runners import install

    package, module = (
        ("toil", _MAIN_MODULES[1]) if "toil" in runner else ("cwltool", _MAIN_MODULES[0])
    )
    problem = None
    try:
        install()
        import_module(module)
        if package == "toil":
            import_module(".runners.toil.worker", __package__).patch()
    except (CleanupError, ImportError) as error:
        problem = str(error)
    return {"version": f"{package} {metadata.version(package)}", "problem": problem}
