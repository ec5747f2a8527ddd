"""A row of samples, its target, and whether that is met."""

import itertools
import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

NEVER = math.inf
"""The sample of a wait that reached its bound."""

Unit = Literal["s", "MB", "wake-ups"]

_NOISE = 1.25
"""How much worse than proportional still counts as linear."""
_ONE_TAIL = 0.025


def show(value: float, unit: Unit) -> str:
    if unit == "s" and abs(value) < 1:
        return f"{value * 1000:.3g} ms" if abs(value) < 0.9995 else f"{value:.0f} s"
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:,.0f} {unit}"


@dataclass(frozen=True)
class Target:
    kind: Literal["under", "none", "times", "faster", "more"]
    limit: float = 0
    base: float | None = None
    """What `times` multiplies, if that is not the stock median."""
    base_name: str = "stock"


def linear(small: list[float], factor: float, name: str) -> Target:
    """For `factor` times the work that gave the samples `small`."""
    return Target("times", factor * _NOISE, statistics.median(small), name)


@dataclass(frozen=True)
class Row:
    label: str
    plugin: list[float]
    target: Target | None = None
    stock: list[float] = field(default_factory=list)
    unit: Unit = "s"
    bound: float | None = None
    """How long stock was given, if a sample of it can be NEVER."""
    plotted: bool = True

    @property
    def plugin_median(self) -> float:
        return statistics.median(self.plugin)

    @property
    def stock_median(self) -> float | None:
        return statistics.median(self.stock) if self.stock else None

    @property
    def ratio(self) -> float | None:
        """Plugin over stock, if stock gave a figure."""
        if ratios := self._ratios():
            return statistics.median(ratios)
        stock = self.stock_median
        return self.plugin_median / stock if stock and stock != NEVER else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Where the true ratio lies with 95% confidence, by the sign test. It needs six rounds."""
        ratios = self._ratios()
        count = len(ratios)
        tails = itertools.accumulate(math.comb(count, k) / 2**count for k in range(count))
        outside = sum(tail <= _ONE_TAIL for tail in tails)
        return (ratios[outside - 1], ratios[-outside]) if outside else None

    def _ratios(self) -> list[float]:
        """Of each round, in order of size. The machine drifts less within a round than between."""
        if len(self.stock) != len(self.plugin) or not all(0 < s < NEVER for s in self.stock):
            return []
        return sorted(ours / theirs for ours, theirs in zip(self.plugin, self.stock, strict=True))

    @property
    def met(self) -> bool | None:
        """None if there is no target, or no figure to compare with."""
        if not (target := self.target):
            return None
        value = self.plugin_median
        if target.kind == "under":
            return value < target.limit
        if target.kind == "none":
            return max(self.plugin) == 0
        base = self.stock_median if target.base is None else target.base
        if base is None or base == NEVER:
            return None
        if target.kind == "more":
            return value - base < target.limit
        ratio = value / base if target.base or self.ratio is None else self.ratio
        return ratio * target.limit <= 1 if target.kind == "faster" else ratio <= target.limit

    @property
    def goal(self) -> str:
        """The target in words."""
        if not (target := self.target):
            return ""
        base = "" if target.base is None else f" ({show(target.base, self.unit)})"
        return {
            "under": f"under {show(target.limit, self.unit)}",
            "none": "none at all",
            "times": f"at most {target.limit:g} x {target.base_name}{base}",
            "faster": f"at least {target.limit:g} x faster",
            "more": f"under {show(target.limit, self.unit)} more",
        }[target.kind]
