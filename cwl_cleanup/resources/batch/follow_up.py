"""A small job that runs `reap` on a node, after a job there has died with all of our processes.

A warden submits one for its own run, and a Toil leader for a worker that is lost.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from .schedulers import SCHEDULERS
from .schedulers.interface import FollowUps, Place
from .schedulers.slurm_commands import MISLEADING_VARIABLES

# These describe the job that we are in, or the jobs that the user submits, and not the follow-up.
_NOT_PASSED_ON = ("SLURM_", "SBATCH_", *MISLEADING_VARIABLES)
_PASSED_ON = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


def place() -> Place | None:
    """The job that this process is in, if its scheduler can follow it up."""
    kinds = (each.follow_ups for each in SCHEDULERS.values() if each.follow_ups)
    return next(filter(None, (each.place(os.environ) for each in kinds)), None)


def commands_of(scheduler: str) -> FollowUps | None:
    """None for a scheduler that has no follow-up jobs, or that this release does not know."""
    return SCHEDULERS[scheduler].follow_ups if scheduler in SCHEDULERS else None


def job_name(run: str) -> str:
    """That of the follow-up of this run. The id is random, so the name is proof."""
    return f"cwl-cleanup-reap-{run}"


def script(python: str, first: Sequence[str] = ()) -> str:
    """What the job runs: `first`, and then `reap`."""
    steps = [first, [python, "-m", "cwl_cleanup", "reap"]]
    return "; ".join(shlex.join(step) for step in steps if step)


def environment() -> dict[str, str]:
    """That of the submit command, and so of `reap`, which needs the same engine and registry."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_ON or not name.startswith(_NOT_PASSED_ON)
    }
    return {**kept, "SLURM_TIME_FORMAT": "%s"}
