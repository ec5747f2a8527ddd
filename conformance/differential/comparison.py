"""Run something on both sides, and list the keys whose values differ."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..harness import Trial

Observations = dict[str, object]

RUNNERS = {
    "cwltool": ("cwltool",),
    "parallel": ("cwltool", "--parallel"),
    "toil": ("toil-cwl-runner", "--retryCount=0"),
}
ABSENT = "(absent)"


@dataclass(frozen=True)
class Difference:
    key: str
    stock: object
    plugin: object

    def __str__(self) -> str:
        return f"{self.key}: {json.dumps(self.stock)} on stock, {json.dumps(self.plugin)} with it"


@dataclass(frozen=True)
class Comparison:
    stock: Observations
    plugin: Observations
    faults: list[str]
    """Why the comparison shows nothing, even if the sides agree."""
    logs: list[Path]

    @property
    def differences(self) -> list[Difference]:
        return differences(self.stock, self.plugin)


def differences(stock: Mapping[str, object], plugin: Mapping[str, object]) -> list[Difference]:
    keys = sorted({*stock, *plugin})
    pairs = (Difference(key, stock.get(key, ABSENT), plugin.get(key, ABSENT)) for key in keys)
    return [pair for pair in pairs if pair.stock != pair.plugin]


def compare(observe: Callable[[Trial, bool], Observations], keep: bool = False) -> Comparison:
    """Call `observe` with the plugin off and then on. The trials' paths have the same length.

    Each key that ends in "exit_status" holds a run's status, or None if the run did not end.
    """
    sides, faults, logs = [], [], []
    for side in "stock", "plugin":
        with Trial() as trial:
            trial.keep = keep
            seen = observe(trial, side == "plugin")
            if any(key.endswith("exit_status") and seen[key] is None for key in seen):
                faults.append(f"the {side} run did not end")
            # Only a run with the plugin on leaves a report.
            elif any(trial.registry.glob("history/*.json")) != (side == "plugin"):
                faults.append(
                    f"the plugin was {'on' if side == 'stock' else 'off'} in the {side} run"
                )
            sides.append(seen)
            logs.append(trial.directory)
    return Comparison(sides[0], sides[1], faults, logs if keep else [])
