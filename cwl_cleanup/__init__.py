"""However a CWL workflow ends, nothing it started is left on any node."""

import sys

# The start-up hook and the warden import this package too, so its names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

    from .api import Scope, enable, shutdown
    from .core.errors import Cancelled, CleanupError
    from .core.report import Report

__all__ = ["Cancelled", "CleanupError", "Report", "Scope", "enable", "shutdown"]

_HOMES = {
    "Cancelled": "core.errors",
    "CleanupError": "core.errors",
    "Report": "core.report",
    "Scope": "api",
    "enable": "api",
    "shutdown": "api",
}


class _SourceFinder:
    """Loads a compiled runner from its sources. It costs nothing until a runner is imported."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name.partition(".")[0] not in ("cwltool", "cwl_utils"):
            return None
        from .runners.compiled import find_source

        return find_source(name, path)


# The finder that applies our patches comes later, goes in front of this one, and asks it.
sys.meta_path.insert(0, _SourceFinder)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
