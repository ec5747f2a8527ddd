"""What a running `srun` or `salloc` tells of its job, for whoever ends or shows its step."""

from __future__ import annotations

import itertools
import os
import socket
import time
from collections.abc import Iterator, Mapping

from ...core.records import LaunchRecord
from ...core.text import short_host
from ...system import system
from ...system.interface import Process
from .. import endpoint_fingerprint
from .schedulers.command_line import value_of

SRUN, SALLOC = PROGRAMS = ("srun", "salloc")
VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
"""They select the cluster. Records store a checksum of their values, so this list cannot change."""

_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOBID")
_SHORT_OPTIONS_WITH_A_VALUE = set("AaBbCcDdeFGiJLMmNnopqrSTtwx")


def is_launcher(process: Process, argv: list[str]) -> bool:
    """A site's wrapper script has the name too, but its first word is its interpreter."""
    return process.name in PROGRAMS and bool(argv) and os.path.basename(argv[0]) == process.name


def among(processes: list[Process]) -> Iterator[Process]:
    """The clients, without the copy of itself that each `srun` forks to outlive it."""
    named = {p.pid: (p, system.command_line(p)) for p in processes if p.name in PROGRAMS}
    for process, argv in named.values():
        is_copy = process.parent in named and named[process.parent][1] == argv
        if is_launcher(process, argv) and not is_copy:
            yield process


def describe(record: LaunchRecord) -> str:
    """A few words for `ps` and the report."""
    return f"{record['job'] or ''} of the tool's {record['program']}".strip()


def look_at(client: Process, env: Mapping[str, str]) -> LaunchRecord | None:
    """None if it has exited. It asks Slurm nothing."""
    import shutil  # Here, because it would add 3 ms to the start of every warden.

    try:
        session = os.getsid(client.pid)
    except OSError:
        return None
    argv = system.command_line(client)
    if not argv:
        return None
    path = shutil.which(argv[0], path=env.get("PATH"))
    options = _own_options(argv, env)
    joins = value_of(options, "--jobid", "--jobi") or any(map(env.get, _JOB_VARIABLES))
    return {
        "program": client.name,
        "commands": os.path.dirname(path) if path and os.path.isabs(path) else "",
        "site": endpoint_fingerprint.compute(VARIABLES, env),
        "identity": None,
        "cluster": value_of(options, "-M", "--cluster", "--clusters"),
        "client": list(client.identity),
        "host": short_host(socket.gethostname()),
        "session": session,
        "lifetime": {"since": system.started_at(client), "until": time.time()},
        "makes_a_job": client.name == SALLOC or not joins,
        "job": None,
        "candidates": None,
        "is_notified": False,
    }


def job_given_to(command: Process) -> str | None:
    """The job that `salloc` has told its command of. The one that we are in is never that."""
    surroundings = system.surroundings(command)
    job = surroundings[0].get("SLURM_JOB_ID") if surroundings else None
    return None if job == os.environ.get("SLURM_JOB_ID") else job


def _own_options(argv: list[str], env: Mapping[str, str]) -> list[str]:
    """The words before the command, whose own options may look like Slurm's, as in `bwa mem -M`."""
    import shutil

    options = []
    for before, word in itertools.pairwise(argv):
        if before.startswith("--"):  # We do not know which of these take a value.
            is_value = "=" not in before and not shutil.which(word, path=env.get("PATH"))
        else:
            is_value = before[:1] == "-" and before[1:] in _SHORT_OPTIONS_WITH_A_VALUE
        if word == "--" or not (word.startswith("-") or is_value):
            break
        options += ["-M", word[2:]] if word.startswith("-M") and word[2:] else [word]
    return options
