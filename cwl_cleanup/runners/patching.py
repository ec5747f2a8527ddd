"""In the runner: patching, with the check that the thing patched is still what we expect."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType

from . import compiled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

Patch = Callable[[ModuleType], None]

_TESTED_WITH = {
    "cwltool": "cwltool 3.1 to 3.3",
    "cwl_utils": "cwl-utils 0.45",
    "toil": "Toil 8.2 to 9.6",
}


class _AfterImport:
    """A finder that finds nothing itself, and runs our patches once a module has loaded."""

    def __init__(self) -> None:
        self.waiting: defaultdict[str, list[Patch]] = defaultdict(list)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader, self.waiting[name])  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    """The module's own loader, which also runs our patches."""

    def __init__(self, loader: Any, patches: list[Patch]) -> None:
        self._loader = loader
        self._patches = patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        refuse_compiled()
        for patch in self._patches:
            patch(module)


_finder = _AfterImport()


def when_imported(name: str, patch: Patch) -> None:
    """Call `patch` with the module: now if it is loaded, and otherwise right after its import."""
    if name in sys.modules:
        patch(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.waiting[name].append(patch)


def refuse_compiled() -> None:
    """Raises CleanupError, which says what to do, if a runner is loaded in its compiled form."""
    if message := compiled.why_unpatchable():
        from ..core.errors import CleanupError

        raise CleanupError(message)


def require(owner: Any, name: str) -> Any:
    """The attribute. Raises CleanupError, which says what to do, if the runner no longer has it."""
    if not hasattr(owner, name):
        raise _moved(owner, name, "is missing")
    return getattr(owner, name)


def wrap(owner: Any, name: str, *parameters: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function with one that takes the original first, then the original's arguments.

    The owner is a module, a class, or one object whose class is to stay as it is. The original
    must still begin with the named parameters, or this raises CleanupError.
    """
    original = require(owner, name)
    inner = getattr(original, "__func__", original)
    while hasattr(inner, "__wrapped__"):
        inner = inner.__wrapped__
    # Compiled code calls its own functions directly. An object's methods are looked up.
    if isinstance(owner, (ModuleType, type)) and not isinstance(inner, FunctionType):
        raise _moved(owner, name, "is compiled, so that a patch would be bypassed")
    if parameters and inner.__code__.co_varnames[: len(parameters)] != parameters:
        raise _moved(owner, name, f"no longer takes ({', '.join(parameters)})")
    is_static = isinstance(vars(owner).get(name), staticmethod)

    def install(replacement: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            named = [kwargs.pop(p) for p in parameters[len(args) :] if p in kwargs]
            return replacement(original, *args, *named, **kwargs)

        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

    return install


def _moved(owner: Any, name: str, problem: str) -> Exception:
    from importlib import metadata

    from ..core.errors import CleanupError

    if isinstance(owner, ModuleType):
        where = owner.__name__
    else:
        kind = owner if isinstance(owner, type) else type(owner)
        where = f"{kind.__module__}.{kind.__name__}"
    package = where.partition(".")[0]
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        version = "(unknown version)"
    return CleanupError(
        f"cannot protect {package} {version}: {where}.{name} {problem}. Upgrade cwl-cleanup, "
        f"install a pure-Python {_TESTED_WITH.get(package, package)}, or run without cwl-cleanup"
    )
