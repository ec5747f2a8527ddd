"""A short fixed slice of the loss run. `python -m conformance.loss --replay SEED` replays one."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import get_args

import pytest

from conformance.engines import Unavailable
from conformance.fixtures import unavailable
from conformance.loss.aim import DeliveryStage
from conformance.loss.campaign import features
from conformance.loss.judge import judge
from conformance.loss.outdir import Custom, Disk, Earlier
from conformance.loss.scene import Scene, make_scene
from conformance.loss.stage import Stage, stage_on_a_thread
from conformance.loss.user import InKept

pytestmark = pytest.mark.slow


def traits(scene: Scene) -> set[str]:
    moment = scene.aim.stage if scene.aim else "in a step"
    return {*features(scene), str(scene.ending), moment, scene.runner, scene.launch}


def fewest_with_every_trait(scenes: list[Scene]) -> list[Scene]:
    chosen, missing = [], set().union(*map(traits, scenes))
    while missing:
        chosen.append(max(scenes, key=lambda scene: len(traits(scene) & missing)))
        missing -= traits(chosen[-1])
    return chosen


THOUSAND = [make_scene(seed) for seed in range(1_000_000, 1_001_000)]
UNDER_TOIL = next(scene for scene in THOUSAND if scene.runner == "toil" and scene.aim)
SLICE = [*fewest_with_every_trait([s for s in THOUSAND if s.runner != "toil"]), UNDER_TOIL]


@pytest.fixture(scope="module")
def stage() -> Iterator[tuple[Stage, Executor]]:
    has_toil = shutil.which("toil-cwl-runner", path=Path(sys.executable).parent) is not None
    try:
        with stage_on_a_thread(toil=has_toil) as opened:
            yield opened
    except Unavailable as error:
        unavailable(str(error))


@pytest.mark.parametrize("scene", SLICE, ids=lambda s: f"{s.seed}-{s.runner}-{s.ending}")
def test_scene(scene: Scene, stage: tuple[Stage, Executor], request: pytest.FixtureRequest) -> None:
    if scene.runner == "toil":
        request.getfixturevalue("toil")
    if scene.ordinary_user:
        request.getfixturevalue("ordinary_user")
    opened, thread = stage
    result = thread.submit(judge, scene, opened).result()
    assert not result.violations, f"logs: {result.logs}"


def test_the_slice_has_everything_that_a_scene_can_have() -> None:
    kinds = {"disk: ": Disk, "outdir: ": Custom, "earlier: ": Earlier, "kept: ": InKept}
    expected = {
        *(prefix + value for prefix, kind in kinds.items() for value in get_args(kind)),
        *get_args(DeliveryStage),
        *("none", "failure", "time limit", "TERM", "INT-group", "KILL", "cancel", "kill-all"),
        *("rerun: afterwards", "rerun: at once", "user: tmux", "user: /dev/shm", "a step in place"),
        *("cwltool", "parallel", "toil", "command"),
    }
    assert expected <= set().union(*map(traits, SLICE))
    assert {scene.ordinary_user for scene in SLICE} == {True, False}


def test_a_thousand_seeds_have_their_shares() -> None:
    assert Counter(scene.runner for scene in THOUSAND)["toil"] == 40
    assert Counter(scene.launch for scene in THOUSAND)["command"] == 10
    stages = Counter(scene.aim.stage for scene in THOUSAND if scene.aim)
    assert min(stages[stage] for stage in get_args(DeliveryStage)) >= 20


def test_a_seed_fixes_its_scene() -> None:
    assert [make_scene(scene.seed) for scene in SLICE] == SLICE
