"""In a command: what a scheduler says of some jobs, and how to run a small job on one of its nodes.

None of it is proof of anything. It only describes jobs to the user, so a failure says nothing.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..core.records import JobId, QueuedStep
from ..core.text import short_host
from ..resources.batch import follow_up
from ..resources.detached import routes
from ..system import system

_ANSWERS_WITHIN = 5
_SLURM_RUNS = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")


class JobState(NamedTuple):
    """`word` is the scheduler's own, such as RUNNING or TIMEOUT; None if it has forgotten."""

    word: str | None
    node: str | None
    has_ended: bool


def is_configured(scheduler: str) -> bool:
    """A Slurm client with no configuration would look for a controller in DNS."""
    client = {"slurm": "sbatch", "grid_engine": "qsub"}[scheduler]
    return any(e["client"] == client and e["program"] for e in routes.schedulers(os.environ))


def states(jobs: Iterable[JobId | QueuedStep]) -> dict[tuple[str, str], JobState]:
    """By scheduler and id, for the jobs whose scheduler answers here."""
    wanted = {(job["scheduler"], job["id"]) for job in jobs if job["id"] and job["id"].isdecimal()}
    found: dict[tuple[str, str], JobState] = {}
    for scheduler, ask in (("slurm", _slurm_states), ("grid_engine", _grid_engine_states)):
        ids = {number for kind, number in wanted if kind == scheduler and number}
        if ids and is_configured(scheduler):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                known, gone = ask(ids), JobState(None, None, True)
                found |= {(scheduler, number): known.get(number, gone) for number in ids}
    return found


def submit_on(host: str, name: str, script: str) -> bool:
    """Queue the script on that host. False if no scheduler here has such a node, or takes it."""
    if not re.fullmatch(r"\w[-.\w]*", host):
        return False
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if is_configured("slurm"):
            rows = map(str.split, _output("sinfo", "--noheader", "--Node", "--format=%N %n %R"))
            here = [row for row in rows if short_host(host) in map(short_host, row[:2])]
            if here:
                where = [f"--nodelist={here[0][0]}", f"--partition={','.join(r[2] for r in here)}"]
                small = ["--ntasks=1", "--time=10", "--chdir=/", "--output=/dev/null"]
                # A site that does not count memory refuses a request for some.
                for memory in (["--mem=200M"], []):
                    with contextlib.suppress(subprocess.CalledProcessError):
                        _output("sbatch", "-J", name, *where, *small, *memory, f"--wrap={script}")
                        return True
        elif is_configured("grid_engine"):
            argv = ["qsub", "-V", "-N", name, "-q", f"*@{host}", "-wd", "/", "-j", "y"]
            _output(*argv, "-o", "/dev/null", "-b", "y", "-shell", "n", "/bin/sh", "-c", script)
            return True
    return False


def _slurm_states(ids: Collection[str]) -> dict[str, JobState]:
    argv = ["squeue", "--noheader", "--all", "--states=all", f"--user={system.user()}"]
    rows = [line.split() for line in _output(*argv, "--format=%A %T %B")]
    if forgotten := sorted(set(ids) - {row[0] for row in rows if row})[:100]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):  # It needs accounting.
            argv = ["sacct", "--noheader", "--allocations", "--format=JobIDRaw%20,State%30"]
            rows += (line.split()[:2] for line in _output(*argv, f"--jobs={','.join(forgotten)}"))
    return {
        number: JobState(
            word, next((n for n in nodes if n != "n/a"), None), word not in _SLURM_RUNS
        )
        for number, word, *nodes in (row for row in rows if len(row) > 1)
    }


def _grid_engine_states(ids: Collection[str]) -> dict[str, JobState]:
    found = {}
    for row in map(str.split, _output("qstat")):
        if len(row) > 4 and row[0].isdecimal():
            node = next((word.partition("@")[2] for word in row[5:] if "@" in word), None)
            found[row[0]] = JobState("RUNNING" if node else "PENDING", node, False)
    return found


def _output(*argv: str) -> list[str]:
    return subprocess.run(
        argv,
        env=follow_up.environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_ANSWERS_WITHIN,
        check=True,
    ).stdout.splitlines()
