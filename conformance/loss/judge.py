"""Play one scene on both sides, and say what the plugin lost that stock did not."""

import contextlib
import dataclasses
import pprint
from collections.abc import Mapping

from ..chaos import Result
from ..harness import NeverHappened, Trial
from .checks import compare
from .scene import Scene
from .side import Record, Side
from .stage import Stage

ORDINARY_USER = "nobody"


def judge(
    scene: Scene,
    stage: Stage,
    *,
    patience: float = 60,
    keep: bool = False,
    env: Mapping[str, str] | None = None,
) -> Result:
    """Violations keep the logs, unless `env` has changed how the plugin's side runs."""
    result = Result()
    with contextlib.ExitStack() as stack:
        trials: list[Trial] = []
        records: list[Record] = []

        def play(scene: Scene, plugin: bool) -> Record:
            trial = stack.enter_context(Trial(ORDINARY_USER if scene.ordinary_user else None))
            trials.append(trial)
            side = Side(scene, trial, stage, plugin, patience, (plugin and env) or {})
            records.append(side.play())
            return records[-1]

        try:
            plugin = play(scene, plugin=True)
            to_its_end = dataclasses.replace(scene, ending="none", aim=None)
            # If the plugin's delivery never came to the stage, then nobody ended that run.
            stock = play(to_its_end if scene.aim and not plugin.was_struck else scene, plugin=False)
            findings = compare(scene, stock, plugin)
            if findings and scene.aim and stock.was_struck:
                # The two deliveries go in their own order, so at one stage either may be ahead.
                # What stock itself would have replaced or removed a moment later is no loss.
                confirmed = compare(scene, play(to_its_end, plugin=False), plugin)
                findings = [finding for finding in findings if finding in confirmed]
                result.checks.append("stock, to its end")
        except NeverHappened as error:
            result.violations.append(f"breakdown: in {trials[-1].name}, {error}")
        else:
            result.violations += map(str, findings)
            result.checks += plugin.looks
            result.status = next(iter(plugin.looks.values())).status
            if plugin.was_struck:
                result.struck.append(scene.aim.stage if scene.aim else "in a step")
        if keep or (result.violations and not env):
            _keep(scene, trials, records)
            result.logs = trials[0].directory
    return result


def _keep(scene: Scene, trials: list[Trial], records: list[Record]) -> None:
    """The plugin's directory gets the scene, and links to those of stock."""
    trials[0].write("scene.txt", pprint.pformat(scene, width=100))
    for name, trial in zip(["stock", "stock-to-its-end"], trials[1:], strict=False):
        (trials[0].directory / name).symlink_to(trial.directory)
    for trial, record in zip(trials, records, strict=False):  # What was on a mount goes with it.
        trial.write("record.txt", pprint.pformat(record, width=200))
    for trial in trials:
        trial.keep = True
