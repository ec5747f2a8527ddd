"""How a follow-up job is submitted to Slurm, by a warden or by a Toil leader."""

from __future__ import annotations

import itertools
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....system import system
from . import labels
from .command_line import SEPARATOR, fields, seconds, value_of
from .interface import FollowUps, Place, Way
from .slurm_commands import IDENTITY_COMMAND, setting

_INHERITED = ("partition", "account", "qos", "reservation")
_MINUTES = 10
_WAITS_UP_TO = 7 * 86400
_MOST_ALTERNATIVES = 3


class _Job(NamedTuple):
    """The job that is followed up, in the columns of `squeue`. Each is empty if it is unknown."""

    JobID: str
    RestartCnt: str
    Requeue: str
    TimeLimit: str
    EndTime: str
    Feature: str
    WCKey: str
    Comment: str


class _Partition(NamedTuple):
    """One that holds the node."""

    name: str
    tier: str
    preempt_mode: str
    time_limit: str


class SlurmFollowUps(FollowUps):
    """It asks as the job itself did, since the site accepted that, but for less."""

    submit_limit = "job submit limit|MaxSubmit"

    def place(self, environ: Mapping[str, str]) -> Place | None:
        # The shell of `salloc` has a job's id but no node, and does not die with that job.
        job, node = environ.get("SLURM_JOB_ID"), environ.get("SLURMD_NODENAME")
        if not (job and node):
            return None
        # One task of an array has the array's own id, which would mean all of its tasks.
        array, task = environ.get("SLURM_ARRAY_JOB_ID"), environ.get("SLURM_ARRAY_TASK_ID")
        job = f"{array}_{task}" if array and task else job
        values = {name: environ.get(f"SLURM_JOB_{name.upper()}") for name in _INHERITED}
        if environ.get("SLURM_CLUSTERS"):
            values["clusters"] = environ.get("SLURM_CLUSTER_NAME")
        options = [f"--{name}={value}" for name, value in values.items() if value]
        return {"scheduler": "slurm", "job": job, "node": node, "options": options}

    def questions(self, place: Place) -> list[list[str]]:
        cluster = _cluster(place["options"])
        columns = ",".join(f"{name}:{SEPARATOR}" for name in _Job._fields)
        job = ["--states=all", f"--jobs={place['job']}", f"--Format={columns}"]
        node = [f"--nodes={place['node']}", f"--format={SEPARATOR.join(['%R', '%p', '%M', '%l'])}"]
        qos = ["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=name,preempt"]
        return [
            ["squeue", *cluster, "--noheader", *job],
            ["sinfo", *cluster, "--noheader", "--all", *node],
            [IDENTITY_COMMAND[0], *cluster, *IDENTITY_COMMAND[1:]],
            qos if value_of(place["options"], "--qos") else [],
        ]

    def ways(
        self, place: Place, answers: Sequence[str], name: str, script: str, waits: bool
    ) -> list[Way]:
        about_job, about_node, configuration, about_qos = answers
        row = re.sub(r"\ACLUSTER: .*\n", "", about_job)
        values = fields(row, len(_Job._fields) + 1)[:-1]
        job = _Job(*("" if value == "(null)" else value for value in values))
        rows = (line for line in about_node.splitlines() if SEPARATOR in line)
        partitions = [_Partition(*fields(line, 4)) for line in rows]
        preemption = setting(configuration, "PreemptType") or ""

        common = ["sbatch", "--parsable", f"--nodelist={place['node']}", "--nodes=1", "--ntasks=1"]
        common += ["--chdir=/", "--output=/dev/null", *_inherited(place, job)]
        # Without a deadline, one for a node that never comes back would wait for ever.
        left = max(0.0, (seconds(job.EndTime) or 0) - time.time())
        if job.EndTime or not waits:
            common.append(f"--deadline=now+{int(left) + _WAITS_UP_TO}")
        after = [f"--dependency=afterany:{place['job']}", "--kill-on-invalid-dep=yes"] * waits
        has_timer = job.Requeue == "1"
        ending = f"; {shlex.join(self.withdrawal(place['options'], self.timer_name(name)))}"

        ways = []
        for queue, features, memory in itertools.product(
            _queues(place, job, partitions, preemption, about_qos),
            [[f"--constraint={job.Feature}"], []] if job.Feature else [[]],
            [["--mem=500M"], []],  # A site that does not count memory refuses a request for some.
        ):
            argv = [*common, *queue, *features, *memory]
            named = [*argv, f"--job-name={name}"]
            timer = [*argv, f"--job-name={self.timer_name(name)}"]
            ways.append(
                Way(
                    [*named, *after, f"--wrap={script}{ending * has_timer}"],
                    [*named, "--test-only", f"--wrap={script}"],
                    [*timer, f"--wrap={_unless_it_runs(place, job, script)}"] if has_timer else [],
                )
            )
        return ways

    def delayed(self, timer: Sequence[str], delay: int) -> list[str]:
        return [timer[0], f"--begin=now+{delay}", *timer[1:]]

    def postponement(self, place: Place, printed: str, delay: int) -> list[str]:
        job = printed.strip().partition(";")[0]
        change = [f"JobId={job}", f"StartTime=now+{delay}"]
        return ["scontrol", *_cluster(place["options"]), "update", *change]

    def withdrawal(self, options: Sequence[str], name: str) -> list[str]:
        return ["scancel", f"--user={system.user()}", f"--name={name}", *_cluster(options)]


def _cluster(options: Sequence[str]) -> list[str]:
    return [option for option in options if option.startswith("--clusters=")]


def _inherited(place: Place, job: _Job) -> list[str]:
    """What a site may demand of every job. A leading star marks the wckey that is the default."""
    options = [each for each in place["options"] if not each.startswith(("--partition=", "--qos="))]
    if comment := labels.removed_from(job.Comment):
        options.append(f"--comment={comment}")
    if job.WCKey and not job.WCKey.startswith("*"):
        options.append(f"--wckey={job.WCKey}")
    return options


def _queues(
    place: Place, job: _Job, partitions: list[_Partition], preemption: str, about_qos: str
) -> list[list[str]]:
    """The choices of partition, QOS and time limit with which it preempts nobody, best first."""
    own, qos = (value_of(place["options"], option) for option in ("--partition", "--qos"))
    names, levels = [own], [qos]
    if preemption == "preempt/partition_prio":
        preyed_on = [int(each.tier) for each in partitions if each.preempt_mode != "OFF"]
        harmless = [each for each in partitions if all(int(each.tier) <= t for t in preyed_on)]
        harmless.sort(key=lambda each: (each.name != own, -int(each.tier)))
        names = [each.name for each in harmless]
        if qos and names != [own]:
            levels.append(None)  # Another partition may not allow the job's QOS.
    elif preemption == "preempt/qos":
        rows = (fields(line, 2, "|") for line in about_qos.splitlines())
        levels = sorted((name for name, prey in rows if not prey), key=lambda name: name != qos)
    limits = {each.name: each.time_limit for each in partitions}
    return [
        [
            *([f"--partition={name}"] if name else []),
            *([f"--qos={level}"] if level else []),
            f"--time={min(_minutes(job.TimeLimit), _minutes(limits.get(name or '', '')))}",
        ]
        for name in names[:_MOST_ALTERNATIVES]
        for level in levels[:_MOST_ALTERNATIVES]
    ]


def _minutes(limit: str) -> int:
    """The time to ask for under that limit. One of less than an hour is written as MM:SS."""
    found = re.fullmatch(r"(\d+):\d\d", limit)
    return min(int(found[1]), _MINUTES) if found else _MINUTES


def _unless_it_runs(place: Place, job: _Job, script: str) -> str:
    """A timer may go off only because the run was suspended, or could not reach the controller.

    From another job, a live run in its own pid namespace could then be taken for a dead one.
    """
    listing = ["squeue", *_cluster(place["options"]), "--noheader", "--all"]
    listing += [f"--user={system.user()}", "--states=R,S,ST", "--Format=JobID:/,RestartCnt:/"]
    is_listed = f'echo "$live" | grep -qx {job.JobID}/{job.RestartCnt}/'
    return f"live=$({shlex.join(listing)}) || exit; {is_listed} && exit; {script}"
