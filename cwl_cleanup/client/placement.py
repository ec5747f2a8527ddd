"""In the runner: what the place in which a run was started means for it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..core.records import JobId
from ..system import system
from ..system.interface import Process
from ..system.shared_state import shared_root

_RUNNERS = ("cwltool", "cwl-runner", "toil-cwl-runner", "_toil_worker")
_SLURM_WARNING = (
    "if this job is cancelled or reaches its time limit, its script's shell dies first, and Slurm "
    "then kills this run before it can end its work. To mend: put `exec` in front of the command"
)


def batch_job() -> JobId | None:
    """The job that this process is in. The shell of `salloc` has a job's id, but is not in it."""
    if os.environ.get("SLURMD_NODENAME") and (job := os.environ.get("SLURM_JOB_ID")):
        return {"scheduler": "slurm", "id": job}
    if os.environ.get("SGE_JOB_SPOOL_DIR") and (job := os.environ.get("JOB_ID")):
        return {"scheduler": "grid_engine", "id": job}
    return None


def shared_directory() -> str | None:
    """Where the run is to keep its record for other hosts, if anywhere.

    A step's HOME is its output directory, so a run that is nested in a step must not write there.
    """
    root, home = shared_root(), os.environ.get("HOME")
    if not (root and home and root.startswith(home + os.sep)):
        return root
    for ancestor in _ancestors():
        words = map(os.path.basename, system.command_line(ancestor)[:3])
        if ancestor.name == "cwl-keeper" or any(word in _RUNNERS for word in words):
            surroundings = system.surroundings(ancestor)
            return root if surroundings and surroundings[0].get("HOME") == home else None
    return root


def warning() -> str | None:
    """What to tell the user at the start of the run, while there is still time."""
    if "SLURM_JOB_ID" not in os.environ or "SLURM_STEP_ID" in os.environ or system.is_nested():
        return None
    script = None
    for ancestor in _ancestors():
        if ancestor.name.startswith("slurmstepd"):
            # A script that has a trap for TERM outlives the signal, and so does the job.
            return _SLURM_WARNING if script and not script.catches("SIGTERM") else None
        script = ancestor
    return None


def _ancestors() -> Iterator[Process]:
    process = system.process(os.getppid())
    while process:
        yield process
        process = system.process(process.parent) if process.parent != process.pid else None
