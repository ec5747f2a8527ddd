"""In `prune`: what it cannot remove from here, and what it never removes."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Iterable, Mapping
from typing import TypedDict

from ..core import limits
from ..core.records import RunHeading
from ..core.text import size
from ..system.file_trees import Trees
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor
from . import queue
from .output import Line

HERE_ONLY = "_CWL_CLEANUP_PRUNE_HERE_ONLY"
"""Set in a queued job, which must not queue others: two hosts would send jobs back and forth."""


class OtherHost(TypedDict):
    """A host that has something to prune. `command` does that there, unless it `is_queued`."""

    host: str
    command: str
    is_queued: bool


class Store(TypedDict):
    """A job store or a cache. It belongs to no one run, so only its user may free it."""

    kind: str
    path: str
    bytes: int | None
    command: str


def on_other_hosts(runs_by_host: Mapping[str, Iterable[str]], submits: bool) -> list[OtherHost]:
    """With `submits`, queue one small job on each. That job makes every proof again."""
    found: list[OtherHost] = []
    for host, runs in sorted(runs_by_host.items()) if HERE_ONLY not in os.environ else ():
        words = ["prune", *sorted(run for run in runs if run.isalnum()), "--yes"]
        ours = shlex.join([sys.executable, "-m", "cwl_cleanup"])
        script = f"{ours} reap; {HERE_ONLY}=1 {ours} {shlex.join(words)}"
        is_queued = submits and queue.submit_on(host, "cwl-cleanup-prune", script)
        found.append(
            {"host": host, "command": f"cwl-cleanup {shlex.join(words)}", "is_queued": is_queued}
        )
    return found


def stores(reactor: Reactor, runs: Iterable[RunHeading]) -> list[Store]:
    """Those of these runs that are on a disk that we can see, each once."""
    kinds = {}
    for run in runs:
        if (store := (run["job_store"] or "").removeprefix("file:")).startswith("/"):
            kinds[store] = "job store"
        if cache := run.get("cache"):
            kinds[cache] = "cache"

    def work(progress: Progress) -> list[Store]:
        found: list[Store] = []
        trees, until = Trees(progress), time.monotonic() + limits.MEASURING_TAKES_UP_TO
        for path, kind in kinds.items():
            progress(path)
            if os.path.isdir(path):
                measured = trees.measure(path, until)
                command = f"{'rm -r' if kind == 'cache' else 'toil clean'} {shlex.quote(path)}"
                space = measured.bytes if measured else None
                found.append({"kind": kind, "path": path, "bytes": space, "command": command})
        return found

    with contextlib.suppress(OSError):  # They are only named.
        return reactor.run(run_isolated(reactor, work)) if kinds else []
    return []


def draw(hosts: list[OtherHost], left: list[Store], submits: bool) -> list[Line]:
    """A line for each."""
    lines: list[Line] = []
    for other in hosts:
        if other["is_queued"]:
            lines.append([f"Queued a job that prunes on {other['host']}."])
        elif submits:
            lines.append(
                [f"No job could be queued on {other['host']}. Run there: {other['command']}"]
            )
        else:
            lines.append(
                [f"Add --yes to prune on {other['host']}, or run there: {other['command']}"]
            )
    for store in left:
        space = "" if store["bytes"] is None else f" ({size(store['bytes'])})"
        text = f"The {store['kind']} {store['path']}{space} stays, for resuming"
        lines.append([f"{text}. To free it: {store['command']}"])
    return lines
