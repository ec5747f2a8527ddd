"""However a CWL workflow ends, nothing it started is left on any node."""

# The start-up hook and the warden import this package too, so its names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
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


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
