"""In the leader: an adapter for each of Toil's batch systems, which registers and ends its jobs."""

from __future__ import annotations

from typing import Any

from ....client.run import Run
from ....resources.batch.schedulers import SCHEDULERS
from ... import needs, protection
from ...needs import checks
from ...needs.entries import Part
from ...needs.toil import GRID, KUBERNETES
from .grid import GridAdapter
from .interface import Adapter, JobOf
from .kubernetes import KubernetesAdapter
from .local import LocalAdapter
from .unknown import UnknownAdapter


def adapters(run: Run, batch: Any, job_of: JobOf) -> list[Adapter]:
    """Patch this batch system. Most have two adapters, because Toil runs small jobs locally."""
    if hasattr(batch, "daddyThread"):  # Toil's name for the single machine's launching thread.
        return [LocalAdapter(run, batch, job_of)]
    found: list[Adapter] = []
    if hasattr(batch, "localBatch"):
        found.append(LocalAdapter(run, batch.localBatch, job_of))
    classes = {kind.__name__ for kind in type(batch).__mro__}
    name = next((name for name, it in SCHEDULERS.items() if it.toil_batch_system in classes), None)
    if name == "kubernetes" and _is_as_expected(run, KUBERNETES):
        return [*found, KubernetesAdapter(run, batch, job_of)]
    if name and name != "kubernetes" and _is_as_expected(run, GRID):
        return [*found, GridAdapter(run, batch, job_of, name)]
    return [*found, UnknownAdapter(run, batch, job_of)]


def _is_as_expected(run: Run, part: Part) -> bool:
    if moved := checks.problem_with(part):
        problem, remedy = protection.split(needs.describe(*moved))
        run.warn(
            f"{problem}. For now only Toil cancels its batch jobs, and a job whose worker does not "
            f"answer is named. To mend: {remedy}"
        )
    return not moved
