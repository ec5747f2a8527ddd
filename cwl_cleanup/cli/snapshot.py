"""In a command: what the registry and the process table say is running. It is the JSON of `ps`."""

from __future__ import annotations

import time
from typing import Literal, TypedDict, cast

from ..core import verdict
from ..core.records import (
    QueuedStep,
    ResourceRecord,
    RunHeading,
    RunRecord,
    StepRecord,
    StoredIdentity,
)
from ..core.report import heading
from ..core.validation import Malformed
from ..resources.batch import jobs as batch_jobs
from ..resources.batch.records import queued_steps
from ..resources.kinds import kind_of
from ..system import step_log, system
from ..system.interface import Process
from ..system.process_table import ProcessTable
from ..system.registry import RunFolder
from ..system.registry_access import RunState, run_state
from ..teardown import step_resources
from . import queue
from .view import Elsewhere, View

_SHOWN_AS_LOST_FOR = 7 * 86400

RunActivity = Literal["cancelling", "stopped"]


class Usage(TypedDict):
    """`cpu` and `memory` are of the processes that are running now."""

    age: float
    cpu: float
    memory: int


class ProcessRow(Usage):
    """`command` is read live, and never stored."""

    pid: int
    parent: int
    name: str
    command: list[str]


class ContainerRow(TypedDict):
    """`engine` is the client's path."""

    engine: str
    name: str


class ResourceRow(TypedDict):
    """A registered resource of any kind, or what a step holds beside processes and containers."""

    kind: str
    description: str


class StepRow(Usage):
    """A step that is not known to be over."""

    name: str
    role: str
    processes: list[ProcessRow]
    containers: list[ContainerRow]
    resources: list[ResourceRow]


class BatchJobRow(QueuedStep):
    """`state` and `node` are the scheduler's words, if it answers here."""

    state: str | None
    node: str | None


class RunRow(RunHeading, Usage):
    """One run. `pid` is its runner's."""

    state: RunState | RunActivity | Literal["lost"]
    pid: int
    finished_steps: int
    silent_for: float | None
    """For a run on another host: the seconds since its last sign of life."""
    steps: list[StepRow]
    batch_jobs: list[BatchJobRow]
    resources: list[ResourceRow]


def open_steps(folder: RunFolder) -> list[tuple[StepRecord, StoredIdentity]]:
    """The steps that are not known to be over, oldest first, each with its keeper."""
    found = (
        (entry["step"], entry["keeper"])
        for entry in folder.keepers().values()
        if entry["step"]
        and (not entry["findings"] or verdict.unproved(entry["findings"]["resources"]))
    )
    return sorted(found, key=lambda pair: pair[0]["id"])


def snapshot(runs: list[tuple[RunRecord, RunFolder]]) -> list[RunRow]:
    """The runs, oldest first, from one look at the process table."""
    here, table = system.host_identity(), ProcessTable(system.processes() if runs else ())
    runs = sorted(runs, key=lambda pair: pair[0]["started"])
    return [_run(run, folder, run_state(run, here), table) for run, folder in runs]


def on_every_host(view: View) -> list[RunRow]:
    """The same for all of this user's runs. It asks the schedulers about Toil's jobs."""
    shared = {each.run["id"] for each in view.elsewhere}
    runs = snapshot([pair for pair in view.registry.runs() if pair[0]["id"] not in shared])
    runs += (_elsewhere(each) for each in view.elsewhere if each.silent_for < _SHOWN_AS_LOST_FOR)
    jobs = [job for run in runs for job in run["batch_jobs"]]
    states = queue.states(jobs)
    for job in jobs:
        if state := states.get((job["scheduler"], job["id"] or "")):
            job["state"], job["node"] = (state.word or "ended").lower(), state.node
    return sorted(runs, key=lambda run: run["started"])


def _elsewhere(each: Elsewhere) -> RunRow:
    run, unknown = each.run, Usage(age=0, cpu=0, memory=0)
    empty = {"role": "tool", "processes": [], "containers": [], "resources": []}
    return {
        **heading(run),
        **unknown,
        "state": "lost" if each.is_lost else run["state"],
        "pid": run["owner"][0],
        "age": max(0, time.time() - run["started"]),
        "finished_steps": run["finished_steps"],
        "silent_for": each.silent_for,
        "steps": [cast(StepRow, {**unknown, **empty, "name": name}) for name in run["running"]],
        "batch_jobs": [{**job, "state": None, "node": None} for job in run["batch_jobs"]],
        "resources": [],
    }


def _run(run: RunRecord, folder: RunFolder, state: RunState, table: ProcessTable) -> RunRow:
    if state == "foreign":
        table = ProcessTable(())
    samples, owner = folder.samples(), table.find(run["owner"])
    steps = [
        _step(step, keeper, samples.get(step["id"], []), table)
        for step, keeper in open_steps(folder)
    ]
    records = folder.resources().values()
    jobs = queued_steps(record for record in records if is_a(record, batch_jobs.KIND))
    return {
        **heading(run),
        "state": (_activity(run, owner) or state) if state == "live" else state,
        "pid": run["owner"][0],
        "age": time.time() - run["started"],
        "finished_steps": step_log.read(folder).finished(),
        "silent_for": None,
        "cpu": sum(step["cpu"] for step in steps) + (owner.cpu if owner else 0),
        "memory": sum(step["memory"] for step in steps) + (owner.memory if owner else 0),
        "steps": steps,
        "batch_jobs": [{**job, "state": None, "node": None} for job in jobs],
        "resources": [{"kind": r["kind"], "description": _describe(r)} for r in records],
    }


def _activity(run: RunRecord, owner: Process | None) -> RunActivity | None:
    if owner and owner.stopped_by:
        return "stopped"
    return "cancelling" if run["cause"] else None


def is_a(record: ResourceRecord, kind: str) -> bool:
    """Whether it is a well-formed record of that kind."""
    try:
        return record["kind"] == kind and bool(kind_of(record))
    except Malformed:
        return False


def _describe(record: ResourceRecord) -> str:
    try:
        return kind_of(record).describe(record)
    except Exception as error:
        return f"{record['kind']} ({error})"


def _step(
    step: StepRecord, keeper: StoredIdentity, sampled: list[StoredIdentity], table: ProcessTable
) -> StepRow:
    roots = list(filter(None, map(table.find, step["processes"] + sampled)))
    if system.can_fork and table.find(keeper):
        roots += table.below(keeper[0])
    members = table.families(roots)
    processes = [_process(process) for process in members]
    containers: list[ContainerRow] = []
    if own := step["container"]:
        containers.append({"engine": own["engine"][0], "name": own["name"] or own["label"]})
    for record in step["adopted"]:
        containers += ({"engine": record["engine"][0], "name": c} for c in record["containers"])
    return {
        "name": step["name"],
        "role": step["role"],
        "age": time.time() - step["started"],
        "cpu": sum(process["cpu"] for process in processes),
        "memory": sum(process["memory"] for process in processes),
        "processes": processes,
        "containers": containers,
        "resources": [
            {"kind": k, "description": text} for k, text in step_resources.describe(step, members)
        ],
    }


def _process(process: Process) -> ProcessRow:
    return {
        "pid": process.pid,
        "parent": process.parent,
        "name": process.name,
        "cpu": process.cpu,
        "memory": process.memory,
        "age": time.time() - system.started_at(process),
        "command": system.command_line(process),
    }
