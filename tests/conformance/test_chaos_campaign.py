"""A campaign has the trials that it claims, goes on where it stopped, and hides no failure."""

from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from conformance.chaos import Plan, Result, campaign, journal, kind_of, make_plan
from conformance.chaos.campaign import Slice, plan_for, still_to_run
from conformance.chaos.cluster_trials import ClusterPlan
from conformance.chaos.faults import FaultKind
from conformance.chaos.holdings import Holding
from conformance.clusters import CELLS
from conformance.engines import CLUSTERS, Testbed

PLANS = [plan_for(seed) for seed in range(3)]


def note(path: Path, plan: Plan | ClusterPlan, *violations: str) -> None:
    journal.append(path, journal.new_entry(plan, Result(0, violations=[*violations]), "abc", 1))


def test_ten_thousand_seeds_have_every_kind_of_trial() -> None:
    plans = [plan_for(seed) for seed in range(1_000_000, 1_010_000)]
    here = [plan for plan in plans if isinstance(plan, Plan)]
    on_beds = [plan for plan in plans if isinstance(plan, ClusterPlan)]
    assert Counter(kind_of(plan.seed) for plan in on_beds) == {"cluster": 100}
    assert sum(plan.runner == "toil" for plan in here) == 1000
    assert sum(plan.workflow.needs_docker for plan in here) >= 500
    assert {plan.bed for plan in on_beds} == set(CLUSTERS)
    assert {plan.cell for plan in on_beds} == set(CELLS)
    assert all(any(plan.has(kind) for plan in here) for kind in get_args(FaultKind))
    assert all(any(plan.workflow.holding(held) for plan in here) for held in get_args(Holding))


def test_only_a_pass_of_the_same_plan_is_skipped(tmp_path: Path) -> None:
    path = tmp_path / "journal"
    note(path, PLANS[0])
    note(path, PLANS[1], "the run left sleep")
    journal.append(path, {**next(journal.read(path)), "seed": 2, "plan": "another"})
    assert still_to_run(PLANS, path) == PLANS[1:]


def test_a_torn_line_costs_only_its_own_trial(tmp_path: Path) -> None:
    (path := tmp_path / "journal").write_text('{"seed": 0, "pl')
    note(path, PLANS[1])
    assert still_to_run(PLANS, path) == [PLANS[0], PLANS[2]]


def test_a_later_pass_does_not_hide_a_failure(tmp_path: Path) -> None:
    note(path := tmp_path / "journal", PLANS[1], "the run left sleep")
    note(path, PLANS[1])
    history = list(journal.read(path))
    text = journal.summary(list(journal.latest(history).values()), history)
    assert "failed earlier and passed when run again: [1]" in text
    assert text.endswith("0 of 1 trials had a violation")


@pytest.mark.parametrize(("seconds", "expected"), [(-1, 0), (600, 1)])
def test_a_slice_keeps_its_time_and_counts_a_breakdown_as_a_violation(
    seconds: float, expected: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(campaign, "run_plan", lambda *_, **__: 1 / 0)
    plan = make_plan(0)
    Slice(Testbed(), tmp_path / "journal", seconds, plugin=True).run_here([plan], 1, 1, keep=False)
    entries = list(journal.read(tmp_path / "journal"))
    assert len(entries) == expected
    assert all("ZeroDivisionError" in entry["violations"][0] for entry in entries)
