"""Seeded trials on the cluster beds, which `conformance.clusters` carries out and judges."""

import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..clusters import CELLS, Moment, judge
from ..engines import CLUSTERS, Cluster
from .result import Result

_BEDS = {"site-slurm": 58, "gridengine": 16, "s3": 18, "kubernetes": 8}
"""Shares in percent. Slurm is the cheapest."""
_FAULT_SHARE = 0.08
_DOCKER_SHARE = 0.15
_SBATCH_SHARE = 0.5


@dataclass(frozen=True)
class ClusterPlan:
    seed: int
    bed: str
    docker: bool
    cell: str
    jobs: int
    moment: Moment | None
    submits: bool


def make_cluster_plan(seed: int) -> ClusterPlan:
    rng = random.Random(seed)
    [name] = rng.choices(list(_BEDS), list(_BEDS.values()))
    bed = CLUSTERS[name](Path())
    has_fault = rng.random() < _FAULT_SHARE
    cells = [c for c in CELLS.values() if c.applies_to(bed) and bool(c.fault) == has_fault]
    # Each job costs a Toil worker's start. One more than the slots leaves a job in the queue.
    [jobs] = rng.choices([1, 2, bed.slots + 1], [0, 1, 1] if has_fault else [5, 4, 1])
    tools = rng.randint(0, min(jobs, bed.slots))
    moment = None if has_fault else Moment(tools, rng.uniform(0, 1 if tools else 3))
    docker = name == "site-slurm" and rng.random() < _DOCKER_SHARE
    cell = rng.choice(cells).name
    submits = name == "site-slurm" and not has_fault and rng.random() < _SBATCH_SHARE
    return ClusterPlan(seed, name, docker, cell, jobs, moment, submits)


def run_cluster_plan(plan: ClusterPlan, bed: Cluster, *, plugin: bool = True) -> Result:
    """The bed is started if need be, and stays up. A violation keeps the leader's log."""
    with bed.use(**({"DOCKER": "1"} if plan.docker else {})):
        verdict = judge(
            bed,
            CELLS[plan.cell],
            plan.jobs,
            stock=not plugin,
            moment=plan.moment,
            submits=plan.submits,
        )
    result = Result(verdict.status, violations=verdict.violations)
    result.struck = [plan.cell] if CELLS[plan.cell].fault else []
    result.checks = ["report"] * (verdict.unconfirmed is not None)
    result.checks += ["unconfirmed"] * bool(verdict.unconfirmed)
    if verdict.violations and plugin:
        result.logs = Path(tempfile.mkdtemp(prefix="trial-"))
        (result.logs / "plan.txt").write_text(f"{plan}\n")
        (result.logs / "leader.log").write_text(verdict.log)
    return result
