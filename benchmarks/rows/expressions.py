"""The JavaScript engines on their own, each sample in a new interpreter."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial

from conformance.engines import Unavailable

from ..bench import Bench
from ..figures import NEVER, Row, Target, linear
from ..runs import PROBES, new_trial, succeed

_HUGE_BOUND = 10.0
"""Stock reads a result in quadratic time, so the largest would take it minutes."""


def require_node() -> None:
    if not (shutil.which("node") or shutil.which("nodejs")):
        raise Unavailable("node is not installed")


def _probe(side: str, *arguments: object, bound: float | None = None) -> float:
    require_node()
    with new_trial() as trial:
        run = trial.start([sys.executable, PROBES / "evaluate.py", side, *map(str, arguments)])
        run.wait_line("ready")
        if bound and not run.exited(within=bound):
            return NEVER
        return float(succeed(run).stdout)


def _both(bench: Bench, *arguments: object, rounds: int = 5) -> list[list[float]]:
    return bench.alternate(
        *((partial(_probe, side, *arguments), rounds) for side in ("stock", "plugin"))
    )


def small(bench: Bench) -> Iterator[Row]:
    # Back to back there is no target: node needs most of stock's time just to make a context.
    cases = [
        ("back to back", 0, None),
        ("2 ms of Python between calls", 0.002, Target("faster", 3)),
    ]
    for how, work, target in cases:
        stock, plugin = _both(bench, "small", bench.size(300, 10), work)
        yield Row(f"A small expression, {how}", plugin, target, stock)


def library(bench: Bench) -> Iterator[Row]:
    kilobytes = bench.size(100, 10)
    stock, plugin = _both(bench, "library", bench.size(200, 5), kilobytes, rounds=21)
    label = f"An expression with a {kilobytes} KB `expressionLib`, back to back"
    yield Row(label, plugin, Target("faster", 3), stock)


def large(bench: Bench) -> Iterator[Row]:
    def both(megabytes: float, bound: float | None) -> list[list[float]]:
        return bench.alternate(
            (partial(_probe, "stock", "large", megabytes, bound=bound), 1),
            (partial(_probe, "plugin", "large", megabytes), 9),
        )

    big, huge = bench.size((8, 80), (0.1, 1))
    stock, plugin = both(big, None)
    yield Row(f"An expression result of {big} MB", plugin, Target("faster", 20), stock)
    target = linear(plugin, huge / big, f"{big} MB")
    stock, plugin = both(huge, _HUGE_BOUND)
    yield Row(f"An expression result of {huge} MB", plugin, target, stock, bound=_HUGE_BOUND)


def cpu(bench: Bench) -> Iterator[Row]:
    seconds = bench.size(1, 0.1)
    stock, plugin = _both(bench, "cpu", seconds)
    label = f"Python CPU while an expression runs for {seconds} s"
    yield Row(label, plugin, Target("under", 0.01), stock)
