"""A short fixed slice of the chaos run. `python -m conformance.chaos --replay SEED` reruns one."""

import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import get_args

import pytest

from conformance.chaos import Plan, Stage, kind_of, make_plan, run_plan
from conformance.chaos.faults import HANGS, FaultKind
from conformance.engines import Engine
from conformance.fixtures import unavailable


def suits_ci(plan: Plan) -> bool:
    """Hangs are too slow, and shared memory would show in the reports of the tests beside these."""
    return not (plan.has(*HANGS) or plan.workflow.holding("shared-memory"))


def first(wanted: Callable[[Plan], object]) -> Plan:
    """For a kind that is too rare to count on among the first seeds."""
    plans = (make_plan(seed) for seed in count(100) if kind_of(seed) != "cluster")
    return next(plan for plan in plans if wanted(plan) and suits_ci(plan))


QUICK_FAULTS = [kind for kind in get_args(FaultKind) if kind not in HANGS]
PLANS = [
    *(plan for plan in map(make_plan, range(24)) if suits_ci(plan)),
    *(first(lambda plan, kind=kind: plan.has(kind)) for kind in QUICK_FAULTS),
    first(lambda plan: plan.launch == "command" and plan.runner != "toil"),
    first(lambda plan: plan.launch == "variable" and plan.runner != "toil"),
    first(lambda plan: plan.workflow.has("container")),
    first(lambda plan: plan.runner == "toil" and plan.rerun and plan.launch == "warm"),
    first(lambda plan: plan.workflow.holding("run-detached") and plan.runner != "toil"),
    first(lambda plan: plan.against_stock),
    first(lambda plan: plan.ending == "timeout"),
    first(lambda plan: plan.load),
    first(lambda plan: plan.max_files),
]
SLICE = list({plan.seed: plan for plan in PLANS}.values())


@pytest.fixture(scope="module")
def stage(testbed: Callable[[str], Engine]) -> Iterator[Stage]:
    with Stage(testbed) as stage:
        yield stage


@pytest.mark.parametrize("plan", SLICE, ids=lambda plan: f"{plan.seed}-{plan.runner}-{plan.ending}")
def test_trial(plan: Plan, stage: Stage, request: pytest.FixtureRequest) -> None:
    if plan.runner == "toil":
        request.getfixturevalue("toil")
    if plan.needs_root and os.geteuid():
        unavailable("a mount needs root")
    result = run_plan(plan, stage, patience=45)
    assert not result.violations, f"logs: {result.logs}"


def test_the_slice_has_every_ending_and_runner() -> None:
    endings = {str(plan.ending).removesuffix("-group") for plan in SLICE}
    assert endings == {"INT", "TERM", "HUP", "QUIT", "KILL", "timeout", "none"}
    assert {plan.runner for plan in SLICE} == {"cwltool", "parallel", "asyncio", "toil"}


def test_a_seed_fixes_its_plan() -> None:
    assert [make_plan(plan.seed) for plan in SLICE] == SLICE
