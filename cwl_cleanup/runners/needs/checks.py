"""In the runner: whether an entry of the list is true of the runner that is installed."""

from __future__ import annotations

import re
from importlib import import_module, metadata
from importlib.machinery import PathFinder
from types import CodeType, FunctionType

from ...core.errors import CleanupError
from .entries import Need, Part

MISSING = object()


def problem_with(part: Part) -> tuple[Need, str] | None:
    """The first need that is not met, and how. It imports the modules that the needs name."""
    for need in part.needs:
        try:
            problem = _problem(need)
        except CleanupError:  # The import of another package has led to a check of its own.
            raise
        except Exception as error:
            is_gone = isinstance(error, ModuleNotFoundError) and error.name == need.module
            problem = "is missing" if is_gone else f"cannot be loaded ({type(error).__name__})"
            return Need("exists", need.module), problem
        if problem:
            return need, problem
    return None


def value_of(need: Need) -> object:
    """What the need names, or `MISSING`."""
    return _find(need.module, need.path)


def version(package: str) -> str:
    """As it is installed. A checkout may have none."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(unknown version)"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _problem(need: Need) -> str | None:
    if need.kind == "since":
        is_old = () < _numbers(version(need.module)) < _numbers(need.words[0])
        return f"is older than {need.words[0]}" if is_old else None
    if need.kind == "exists":
        return None if _can_be_found(need.module) else "is missing"
    value = value_of(need)
    if value is MISSING:
        owner, _, name = need.path.rpartition(".")
        is_field = need.kind == "reads" and _has_field(_find(need.module, owner), name)
        return None if is_field else "is missing"
    if need.kind not in ("calls", "wraps", "uses"):
        return None
    function = _unwrapped(value)
    if not isinstance(function, FunctionType):  # Compiled code calls its own functions directly.
        return "is no plain function"
    code = function.__code__
    if need.kind == "uses":
        is_used = function.__globals__["__name__"] == need.module and _mentions(code, need.words[0])
        return None if is_used else f"no longer uses {need.words[0]}"
    if code.co_varnames[: code.co_argcount][: len(need.words)] != need.words:
        return f"no longer takes ({', '.join(need.words)})"
    return None


def _find(module: str, path: str) -> object:
    value: object = import_module(module)
    for name in filter(None, path.split(".")):
        value = getattr(value, name, MISSING)
    return value


def _can_be_found(module: str) -> bool:
    """`importlib.util.find_spec` would import the packages in between."""
    name, *rest = module.split(".")
    path = import_module(name).__path__
    for word in rest:
        name += f".{word}"
        if (spec := PathFinder.find_spec(name, path)) is None:
            return False
        path = spec.submodule_search_locations or []
    return True


def _has_field(owner: object, name: str) -> bool:
    """There is no object to ask yet, so we go by what its classes set up or declare."""
    classes = owner.__mro__[:-1] if isinstance(owner, type) else ()
    makers = (_unwrapped(vars(kind).get("__init__")) for kind in classes)
    if any(isinstance(f, FunctionType) and name in f.__code__.co_names for f in makers):
        return True
    return any(name in getattr(kind, "__annotations__", ()) for kind in classes)


def _unwrapped(function: object) -> object:
    function = getattr(function, "__func__", function)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def _mentions(code: CodeType, word: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return word in code.co_names or word in code.co_consts or any(_mentions(c, word) for c in inner)
