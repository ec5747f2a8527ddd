"""A small job that runs `reap` on a node, after a job there has died with all of our processes.

A warden submits one for its own run, and a Toil leader for a worker that is lost.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from .schedulers import SCHEDULERS
from .schedulers.interface import Place

# These describe the job that we are in, or the jobs that the user submits, and not the follow-up.
_NOT_PASSED_ON = ("SLURM_", "SBATCH_", "SCANCEL_")
_PASSED_ON = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


def place() -> Place | None:
    """The job that this process is in, if its scheduler can follow it up."""
    return next(filter(None, (each.place(os.environ) for each in SCHEDULERS.values())), None)


def job_name(run: str) -> str:
    """That of the follow-up of this run, or of its workers."""
    return f"cwl-cleanup-reap-{run}"


def commands(
    where: Place, name: str, python: str, waits: bool, first: Sequence[str] = ()
) -> list[list[str]]:
    """Submit commands, to be tried until one succeeds. The job runs `first` before `reap`."""
    steps = [first, [python, "-m", "cwl_cleanup", "reap"]]
    script = "; ".join(shlex.join(step) for step in steps if step)
    return SCHEDULERS[where["scheduler"]].follow_up_commands(where, name, script, waits)


def environment() -> dict[str, str]:
    """That of the submit command, and so of `reap`, which needs the same engine and registry."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_ON or not name.startswith(_NOT_PASSED_ON)
    }
