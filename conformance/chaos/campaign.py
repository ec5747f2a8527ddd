"""Run a slice of trials, and write each down as it ends."""

import fcntl
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

from ..engines import Cluster, Testbed, Unavailable
from ..options import pool
from . import journal
from .cluster_trials import ClusterPlan, make_cluster_plan, run_cluster_plan
from .experiment import run_plan
from .plan import Plan, kind_of, make_plan
from .result import Result
from .stage import Stage


def plan_for(seed: int) -> Plan | ClusterPlan:
    return make_cluster_plan(seed) if kind_of(seed) == "cluster" else make_plan(seed)


def still_to_run(plans: Sequence[Plan | ClusterPlan], path: Path) -> list[Plan | ClusterPlan]:
    """Those whose latest entry in that journal is not a pass of the same plan."""
    entries = journal.latest(journal.read(path)).values()
    passed = {entry["plan"] for entry in entries if not entry["violations"]}
    return [plan for plan in plans if journal.digest(plan) not in passed]


def _stop(bed: Cluster) -> None:
    """It takes the lock of `Cluster.use`, since another process may be using the bed by now."""
    with (bed.state / "clusters.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        bed.down()


class Slice:
    """No trial starts after `seconds`, and those that have started run to their end."""

    def __init__(self, testbed: Testbed, path: Path | None, seconds: float, plugin: bool) -> None:
        self._testbed, self._path, self._plugin = testbed, path, plugin
        self._started = time.monotonic()
        self._deadline = self._started + seconds
        self._commit = journal.product_commit()
        self._lock = threading.Lock()
        self.entries: list[journal.Entry] = []

    def run_here(self, plans: list[Plan], jobs: int, patience: float, keep: bool) -> None:
        """Raises `Unavailable` before any trial, if one needs a Docker that is not there."""

        def run(plan: Plan) -> None:
            self._run(
                plan,
                lambda: run_plan(plan, stage, plugin=self._plugin, patience=patience, keep=keep),
            )

        with Stage(self._testbed.up) as stage, pool(jobs) as executor:
            if any(plan.workflow.needs_docker for plan in plans):
                stage.docker()
            list(executor.map(run, plans))

    def run_on_clusters(self, plans: list[ClusterPlan]) -> None:
        """One trial at a time, bed by bed, since starting a bed is dear. Raises `Unavailable`."""
        ordered = sorted(plans, key=lambda plan: (plan.bed, plan.docker))
        for name, group in groupby(ordered, key=lambda plan: plan.bed):
            if time.monotonic() > self._deadline:
                return
            bed = self._testbed.cluster(name)
            try:
                for plan in group:
                    self._run(plan, lambda: run_cluster_plan(plan, bed, plugin=self._plugin))  # noqa: B023
            finally:
                _stop(bed)

    def _run(self, plan: Plan | ClusterPlan, carry_out: Callable[[], Result]) -> None:
        if (began := time.monotonic()) > self._deadline:
            return
        try:
            result = carry_out()
        except Unavailable:
            raise
        except Exception:  # A trial that could not be judged has not passed.
            result = Result(violations=[f"the trial broke down: {traceback.format_exc()}"])
        entry = journal.new_entry(plan, result, self._commit, time.monotonic() - began)
        with self._lock:
            self.entries.append(entry)
            if self._path:
                journal.append(self._path, entry)
            self._show(entry)

    def _show(self, entry: journal.Entry) -> None:
        if entry["logs"] or entry["violations"]:
            what = ", ".join([entry["runner"], entry["ending"], *entry["struck"]])
            verdict = "; ".join(entry["violations"]) or "no violation"
            print(f"seed {entry['seed']} ({what}): {verdict}\n  logs: {entry['logs']}", flush=True)
        if len(self.entries) % 100 == 0 or entry["kind"] == "cluster":
            failures = sum(bool(other["violations"]) for other in self.entries)
            elapsed = time.monotonic() - self._started
            print(f"{len(self.entries)} trials, {failures} failed, {elapsed:.0f} s", flush=True)
