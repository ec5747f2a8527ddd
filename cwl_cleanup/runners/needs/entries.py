"""The words in which `cwltool.py` and `toil.py` list what we rely on.

A target is written `module:Class.member`, or `module` alone. A list of names is one string.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal["since", "exists", "reads", "calls", "wraps", "replaces", "uses", "spawns"]


class Need(NamedTuple):
    """One thing that must be true of a runner. The function named by `kind` says what."""

    kind: Kind
    module: str
    path: str = ""
    words: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.module}.{self.path}" if self.path else self.module


class Part(NamedTuple):
    """One thing that we do in a runner, and all that it relies on."""

    purpose: str
    promises: tuple[int, ...]
    """The numbers of the promises that it serves. With none, a run can do without it."""
    when: str | None
    """It is checked and patched once this module is imported. With None, its user checks it."""
    needs: tuple[Need, ...]
    patches: tuple[tuple[str, str], ...]
    """Each pair is a module in `runners/`, and the runner's module that its `patch` is given."""


def part(
    purpose: str,
    promises: tuple[int, ...],
    when: str | None,
    *needs: Iterable[Need],
    patches: str = "",
) -> Part:
    """`patches` holds words of the form `ours>theirs`."""
    pairs = (word.partition(">")[::2] for word in patches.split())
    return Part(purpose, promises, when, tuple(n for group in needs for n in group), tuple(pairs))


def since(package: str, version: str) -> list[Need]:
    """An older release may have all the names, but how it behaves is not known."""
    return [Need("since", package, "", (version,))]


def exists(module: str) -> list[Need]:
    """The module could be imported. It is not imported for the check."""
    return [Need("exists", module)]


def reads(owner: str, names: str) -> list[Need]:
    """We import or use these names of a module, or these members of a class or its objects."""
    module, _, path = owner.partition(":")
    return [Need("reads", module, f"{path}.{name}".lstrip(".")) for name in names.split()]


def calls(target: str, parameters: str) -> list[Need]:
    """We depend on the function's first parameters, and leave it as it is."""
    return [_need("calls", target, parameters)]


def wraps(target: str, parameters: str = "") -> list[Need]:
    """We wrap the function, which must be written in Python and begin with these parameters."""
    return [_need("wraps", target, parameters)]


def replaces(target: str) -> list[Need]:
    """We give this name in the module another value."""
    return [_need("replaces", target, "")]


def uses(function: str, names: str) -> list[Need]:
    """The function is its module's own, and mentions these names or strings.

    Otherwise a patch of one of them could apply, and never be reached.
    """
    return [_need("uses", function, name) for name in names.split()]


def spawns(modules: str) -> list[Need]:
    """We replace whatever these modules have imported of `subprocess`, which may be nothing."""
    return [Need("spawns", module) for module in modules.split()]


def _need(kind: Kind, target: str, words: str) -> Need:
    module, _, path = target.partition(":")
    return Need(kind, module, path, tuple(words.split()))
