"""In the leader: an adapter for each of Toil's batch systems, which registers and ends its jobs."""

from __future__ import annotations

from typing import Any

from ....client.run import Run
from ....resources.batch.schedulers import SCHEDULERS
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
    if SCHEDULERS["kubernetes"].toil_batch_system in classes:
        return [*found, KubernetesAdapter(run, batch, job_of)]
    for name, scheduler in SCHEDULERS.items():
        if scheduler.toil_batch_system in classes:
            return [*found, GridAdapter(run, batch, job_of, name)]
    return [*found, UnknownAdapter(run, batch, job_of)]
