"""The cases: each entry of the list, and each module that an entry names."""

from dataclasses import dataclass

from cwl_cleanup.runners.needs import PARTS
from cwl_cleanup.runners.needs.entries import Need, Part


@dataclass(frozen=True)
class Case:
    need: Need
    """What to rename. The kinds `exists` and `spawns` stand for the module itself."""
    part: Part

    def __str__(self) -> str:
        word = f"~{self.need.words[0]}" if self.need.kind == "uses" else ""
        return f"{self.need}{word}{'(parameter)' if self.need.kind == 'calls' else ''}"

    @property
    def is_module(self) -> bool:
        return self.need.kind in ("exists", "spawns")


def all_cases() -> list[Case]:
    """A thing that several parts need goes with the first, which is one that serves a promise."""
    cases: dict[str, Case] = {}
    for part in sorted(PARTS, key=lambda part: (not part.promises, not part.when)):
        for need in part.needs:
            for changed in _changes(need, part):
                cases.setdefault(str(case := Case(changed, part)), case)
    return list(cases.values())


def _changes(need: Need, part: Part) -> list[Need]:
    # Nothing can notice the loss of a module that is patched only if something imports it.
    is_own_trigger = need.module == part.when
    changes = [Need("exists", need.module)] if "." in need.module and not is_own_trigger else []
    if need.kind == "uses":
        changes.append(need)
    elif need.path and not need.path.endswith("__"):
        changes.append(Need("reads", need.module, need.path))
    if need.kind in ("calls", "wraps") and set(need.words) - {"self"}:
        changes.append(need._replace(kind="calls"))
    return changes
