"""How a follow-up job is submitted to Grid Engine, by a warden or by a Toil leader."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Mapping, Sequence

from .interface import FollowUps, Place, Way


class GridEngineFollowUps(FollowUps):
    """A job can wait only for the whole of an array, and a job that is rerun has not ended.

    In both cases the timer is what starts first.
    """

    submit_limit = "jobs are allowed per"

    def place(self, environ: Mapping[str, str]) -> Place | None:
        job, node, queue = (environ.get(name) for name in ("JOB_ID", "HOSTNAME", "QUEUE"))
        if not (job and node and queue and environ.get("SGE_JOB_SPOOL_DIR")):
            return None
        if (task := environ.get("SGE_TASK_ID", "")).isdecimal():
            job = f"{job}.{task}"
        options = ["-q", f"{queue}@{node}"]
        return {"scheduler": "grid_engine", "job": job, "node": node, "options": options}

    def questions(self, place: Place) -> list[list[str]]:
        queue = place["options"][1].partition("@")[0]
        return [["qstat", "-j", place["job"].partition(".")[0]], ["qconf", "-sq", queue]]

    def ways(
        self, place: Place, answers: Sequence[str], name: str, script: str, waits: bool
    ) -> list[Way]:
        about_job, about_queue = answers
        job, _, task = place["job"].partition(".")
        facts = dict(re.findall(r"^([\w ]+): *(\S*)", about_job, re.M))
        may_rerun = facts.get("restart") == "y" or re.search(r"^rerun .*TRUE", about_queue, re.M)

        # With `-w e`, a job that its queue could never run is refused, and not kept for ever.
        common = [
            "qsub",
            "-terse",
            "-V",
            "-w",
            "e",
            *place["options"],
            *_option("-A", facts, "account"),
        ]
        common += [*_option("-P", facts, "project"), "-wd", "/", "-j", "y", "-o", "/dev/null"]
        after = ["-hold_jid", job] if waits else []
        ways = []
        # The job's own resources may be scarce, so it asks for them only if the site insists.
        for resources in dict.fromkeys([(), _option("-l", facts, "hard resource_list")]):
            argv = [*common, *resources, "-b", "y", "-shell", "n"]
            timer = [*argv, "-N", self.timer_name(name), "/bin/sh", "-c"]
            ways.append(
                Way(
                    [*argv, "-N", name, *after, "/bin/sh", "-c", script],
                    timer=[*timer, _unless_it_runs(place, script)] if task or may_rerun else [],
                )
            )
        return ways

    def delayed(self, timer: Sequence[str], delay: int) -> list[str]:
        return [timer[0], *_start_in(delay), *timer[1:]]

    def postponement(self, place: Place, printed: str, delay: int) -> list[str]:
        return ["qalter", *_start_in(delay), printed.strip()]

    def withdrawal(self, options: Sequence[str], name: str) -> list[str]:
        return ["qdel", name]


def _option(option: str, facts: Mapping[str, str], name: str) -> tuple[str, ...]:
    return (option, facts[name]) if facts.get(name) else ()


def _start_in(delay: int) -> list[str]:
    return ["-a", time.strftime("%Y%m%d%H%M.%S", time.localtime(time.time() + delay))]


def _unless_it_runs(place: Place, script: str) -> str:
    """A timer may go off only because the run was suspended, or could not reach the master."""
    job, _, task = place["job"].partition(".")
    listing = shlex.join(["qstat", *place["options"], "-s", "rs", "-g", "d"])
    line = f"^ *{job} .* {task} *$" if task else f"^ *{job} "
    return f"live=$({listing}) || exit; echo \"$live\" | grep -q '{line}' && exit; {script}"
