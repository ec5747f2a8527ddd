"""The faults that a trial meets besides its ending, and which of them can be drawn together."""

import random
from dataclasses import dataclass
from typing import Literal

FaultKind = Literal[
    "kill-keeper",
    "kill-warden",
    "kill-all",
    "stop-keeper",
    "stop-warden",
    "stop-all",
    "hung-engine",
    "hung-store",
    "full-registry",
    "second-signal",
]

KILLS: tuple[FaultKind, ...] = ("kill-keeper", "kill-warden", "kill-all")
STOPS: tuple[FaultKind, ...] = ("stop-keeper", "stop-warden", "stop-all")
HANGS: tuple[FaultKind, ...] = ("hung-engine", "hung-store")
MOUNTS: tuple[FaultKind, ...] = ("hung-store", "full-registry")

# The hangs apply to few trials, and keep each of those waiting for 15 s or more.
_WEIGHTS: dict[FaultKind, float] = {
    "kill-keeper": 3,
    "kill-warden": 3,
    "kill-all": 2,
    "stop-keeper": 2,
    "stop-warden": 2,
    "stop-all": 2,
    "hung-engine": 3,
    "hung-store": 1.5,
    "full-registry": 2,
    "second-signal": 5,
}


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    before: bool = True
    """Whether it comes before the ending. A registry that is full before is so from the start."""
    gap: float = 0
    """The seconds between it and its neighbour on the side of the ending."""


def soon(rng: random.Random, limit: float) -> float:
    """Mostly small: the races are in the first milliseconds after an event."""
    return limit * rng.random() ** 3


def draw_faults(rng: random.Random, possible: list[FaultKind], count: int) -> tuple[Fault, ...]:
    faults = []
    for _ in range(count):
        [kind] = rng.choices(possible, [_WEIGHTS[kind] for kind in possible])
        before = kind in HANGS or (kind != "second-signal" and rng.random() < 0.5)
        # After a kill of everything there is no runner to end, so that comes last.
        faults.append(Fault(kind, before and kind != "kill-all", soon(rng, 0.3)))
        # `reap` works from the registry, so a run that could not write there is beyond it.
        clash = {"kill-all": "full-registry", "full-registry": "kill-all"}.get(kind)
        possible = [other for other in possible if other not in (kind, clash)]
    return tuple(faults)
