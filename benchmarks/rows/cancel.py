"""How soon a cancelled cwltool and its tools are gone."""

import signal
import sys
import time
from collections.abc import Iterator
from functools import partial

from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import NEVER, Row, Target
from ..runs import EXIT_BOUND, PLUGIN, PROBES, STOCK, new_trial, start_sleepers, succeed, time_term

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


def _bare(steps: int) -> float:
    with new_trial() as trial:
        argv = [sys.executable, str(PROBES / "bare_cancel.py"), str(steps)]
        return float(succeed(trial.start(argv)).stdout)


def term_parallel(bench: Bench) -> Iterator[Row]:
    label, sizes = "TERM to runner exit, {} parallel steps".format, bench.size((200, 500), (2, 10))
    for steps in sizes:
        floor, plugin = bench.alternate(
            (partial(_bare, steps), 21), (partial(_term, PLUGIN, steps), 21)
        )
        if steps == sizes[0]:  # Stock is slow to start more: each step's monitor scans /proc.
            (stock,) = bench.alternate((partial(_term, STOCK, steps), 1))
            yield Row(label(steps), plugin, None, stock, bound=EXIT_BOUND)
        target = Target("times", 2, base_name="bare keepers")
        yield Row(f"{label(steps)}, against the floor", plugin, target, floor, plotted=False)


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
