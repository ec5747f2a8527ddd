"""In the runner: how a patch is made. `needs/` lists each, and `protection.py` checks it first."""

from __future__ import annotations

import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

Patch = Callable[[ModuleType], None]


class _AfterImport:
    """A finder that finds nothing itself, and runs our patches once a module has loaded."""

    def __init__(self) -> None:
        self.waiting: defaultdict[str, list[Patch]] = defaultdict(list)
        self.seen: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        self.seen.add(name)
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
        try:
            for patch in self._patches:
                patch(module)
        except BaseException:
            # Python forgets only this module. If it is a package, a later import would then make
            # one that lacks the modules that our patches have loaded.
            for name in [name for name in sys.modules if name.startswith(f"{module.__name__}.")]:
                del sys.modules[name]
            raise


_finder = _AfterImport()


def when_imported(name: str, patch: Patch) -> None:
    """Call `patch` with the module: now if it is loaded, and otherwise right after its import."""
    if module := sys.modules.get(name):
        patch(module)
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.waiting[name].append(patch)


def missed() -> list[str]:
    """The modules that were loaded without their patches, by a finder in front of ours."""
    return [name for name in sorted(_finder.waiting.keys() - _finder.seen) if sys.modules.get(name)]


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function with one that takes the original first, then the original's arguments.

    The owner is a module, a class, or one object whose class is to stay as it is. The arguments
    that the replacement names come by position, even if the caller gave them by keyword.
    """
    original = getattr(owner, name)
    is_static = isinstance(vars(owner).get(name), staticmethod)

    def install(replacement: Callable[..., Any]) -> None:
        names = _positional(original)[: len(_positional(replacement)) - 1]

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = itertools.takewhile(kwargs.__contains__, names[len(args) :])
            named = [kwargs.pop(parameter) for parameter in given]
            return replacement(original, *args, *named, **kwargs)

        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

    return install


def _positional(function: Any) -> tuple[str, ...]:
    """The parameters that a caller can give by position. `inspect` would slow every start."""
    is_bound = False
    while hasattr(function, "__func__") or hasattr(function, "__wrapped__"):
        is_bound |= hasattr(function, "__func__")
        function = getattr(function, "__func__", None) or function.__wrapped__
    code = getattr(function, "__code__", None)
    return code.co_varnames[is_bound : code.co_argcount] if code else ()
