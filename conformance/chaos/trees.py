"""Shell scripts that grow awkward process trees. Left alone, no process in one ever ends."""

import random
import shlex

from .witnesses import Witness

_LAUNCHES = [
    "{} &",
    "({} &)",
    "setsid {} &",
    "(cd / && env -i setsid {} &)",
]
_DISPOSITIONS = [
    ":",
    ":",
    "trap '' TERM INT HUP QUIT",
    "trap 'sleep 1000 &' TERM",
    "trap 'setsid sleep 1000 & exit 0' TERM",
]
_BODIES = [
    "exec sleep 1000",
    "sleep 1000 & wait",
    "kill -STOP $$; exec sleep 1000",
    "while :; do sleep 0.05; done",
    # A new pid every 50 ms, so a list of victims is stale as soon as it is made.
    "hop() { sleep 0.05; hop & }; hop",
]


def draw_witnesses(rng: random.Random) -> tuple[Witness, ...]:
    """Most tools have none, because a step with one takes the whole of its grace period."""
    [count] = rng.choices([0, 1, 2], [60, 30, 10])
    return tuple(Witness(rng.choice(_LAUNCHES), rng.random() < 0.5) for _ in range(count))


def background_trees(rng: random.Random, depth: int = 2) -> list[str]:
    """Lines that each start one tree in the background."""
    lines = []
    for _ in range(rng.randint(0, depth)):
        script = [rng.choice(_DISPOSITIONS), *background_trees(rng, depth - 1), rng.choice(_BODIES)]
        command = "sh -c " + shlex.quote("\n".join(script)) + " </dev/null >/dev/null 2>&1"
        lines.append(rng.choice(_LAUNCHES).format(command))
    return lines
