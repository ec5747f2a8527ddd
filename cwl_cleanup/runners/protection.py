"""In the runner: checks the list in `needs/` as a runner is imported, and applies its patches."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType

from ..client.run import Run, open_runs
from ..core.errors import CleanupError
from ..core.verdict import unconfirmed_outcome
from . import MAIN_MODULES, compiled, needs, patching
from .needs import checks
from .needs.entries import Need, Part

problem: str | None = None
"""Why a runner that is loaded cannot be protected, and what to do. The first stays."""
skipped: list[str] = []
"""What we do without, because a part that serves no promise has moved."""

_installing = threading.RLock()
_is_installed = False


def _refuse(problem: str) -> None:
    raise CleanupError(problem)


_on_problem: Callable[[str], object] = _refuse


def install(
    on_problem: Callable[[str], object] | None = None, parts: Sequence[Part] = needs.PARTS
) -> None:
    """Patch the runners, once. Any thread may call it.

    If a runner cannot be protected, this raises CleanupError. So does its import, if that comes
    later and a run is open then. `on_problem` is called in place of either, and must not return.
    """
    global _is_installed, _on_problem
    with _installing:
        _on_problem = on_problem or _on_problem
        if not _is_installed:
            for name in dict.fromkeys(part.when for part in parts if part.when):
                patching.when_imported(name, functools.partial(_protect, parts))
            _is_installed = True
    if problem:
        _on_problem(problem)


def split(problem: str) -> tuple[str, str]:
    """What is wrong, and what to do about it."""
    what, _, remedy = problem.partition(". ")
    return what, remedy[:1].lower() + remedy[1:]


def load(package: str) -> str:
    """For `doctor`: import and patch that runner, and return its version. It sets `problem`."""
    global problem
    from importlib import metadata

    try:
        install()
        import_module(MAIN_MODULES[package])
        return f"{package} {metadata.version(package)}"
    except (CleanupError, ImportError) as error:
        problem = problem or f"{package} cannot be loaded: {error}. Install it again"
        return package


def name_missed_imports(run: Run) -> None:
    """Call this as the run closes. Another import hook may have loaded a runner past ours."""
    if missed := patching.missed():
        why = f"another import hook loaded {missed[0]}, so what it started was not tracked"
        doubt = unconfirmed_outcome("run", run.info["name"], run.info["host"], why)
        run.add_findings({"resources": [doubt], "spared": [], "kept": []})


def _protect(parts: Sequence[Part], module: ModuleType) -> None:
    global problem
    if problem is None:
        found = _check_and_patch([part for part in parts if part.when == module.__name__])
        problem = problem or found
    if problem and open_runs():
        _on_problem(problem)


def _check_and_patch(parts: list[Part]) -> str | None:
    """Every check comes first, because one of our modules may import what another part lists."""
    moved = {part: checks.problem_with(part) for part in parts}
    if why := compiled.why_unpatchable():
        return why
    for part in sorted(parts, key=lambda part: not (part.promises and moved[part])):
        if failure := moved[part] or _patch(part):
            if part.promises:
                return needs.describe(*failure)
            skipped.append(f"{part.purpose} ({failure[0]} {failure[1]})")
    return None


def _patch(part: Part) -> tuple[Need, str] | None:
    """Returns what was not patched after all, and why."""
    targets = [need for need in part.needs if part.patches and need.kind in ("wraps", "replaces")]
    before = [checks.value_of(need) for need in targets]
    for ours, theirs in part.patches:
        try:
            import_module(f".{ours}", __package__).patch(sys.modules[theirs])
        except CleanupError:
            raise
        except Exception as error:
            return Need("exists", theirs), f"could not be patched ({type(error).__name__})"
    unchanged = (n for n, old in zip(targets, before, strict=True) if checks.value_of(n) is old)
    return next(((need, "could not be patched") for need in unchanged), None)
