"""How soon a cancelled cwltool and its tools are gone."""

import signal
import time
from collections.abc import Iterator
from functools import partial

from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import NEVER, Row, Target
from ..runs import EXIT_BOUND, PLUGIN, STOCK, new_trial, start_sleepers, time_term

_ORPHAN_BOUND = 3.0


def _term(runner: Runner, steps: int) -> float:
    with new_trial() as trial:
        return time_term(start_sleepers(trial, runner, steps), stock=runner is STOCK)


def _both(bench: Bench, steps: int, repeats: int) -> list[list[float]]:
    return bench.alternate(
        (partial(_term, STOCK, steps), 1), (partial(_term, PLUGIN, steps), repeats)
    )


def term(bench: Bench) -> Iterator[Row]:
    stock, plugin = _both(bench, 1, 5)
    label = "TERM to runner exit, one willing tool"
    yield Row(label, plugin, Target("under", 0.25), stock, bound=EXIT_BOUND)


def term_parallel(bench: Bench) -> Iterator[Row]:
    few, many = bench.size((200, 1000), (2, 10))
    label = "TERM to runner exit, {:,} parallel steps".format
    stock, plugin = _both(bench, few, 7)
    yield Row(label(few), plugin, Target("under", 0.6), stock, bound=EXIT_BOUND)
    # Not stock: it cannot start so many, as each step's monitor scans the whole process table.
    (plugin,) = bench.alternate((partial(_term, PLUGIN, many), 3))
    yield Row(label(many), plugin, Target("under", 2.5))


def _kill(runner: Runner) -> float:
    with new_trial() as trial:
        run = start_sleepers(trial, runner, 1)
        began = time.monotonic()
        if not run.signal(signal.SIGKILL):
            raise Failed(f"the runner exited before it was killed\n{run.stderr[-2000:]}")
        left = run.wait_empty(_ORPHAN_BOUND) if runner is STOCK else run.wait_empty()
        took = time.monotonic() - began
        if left and runner is not STOCK:
            raise Failed(f"left {', '.join(map(str, left))}")
        return NEVER if left else took


def kill(bench: Bench) -> Iterator[Row]:
    stock, plugin = bench.alternate((partial(_kill, STOCK), 1), (partial(_kill, PLUGIN), 5))
    label = "KILL of the runner to the last process gone"
    yield Row(label, plugin, Target("under", 0.1), stock, bound=_ORPHAN_BOUND)
