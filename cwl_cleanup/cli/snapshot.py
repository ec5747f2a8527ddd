"""What the registry and the process table say is running: the data behind `ps`."""

from __future__ import annotations

import time

from ..core import records
from ..core.registry import Registry, RunFolder
from ..core.report import unconfirmed
from ..core.validation import Json
from ..system import registry_access as store
from ..system import system
from ..system.interface import Process
from ..system.process_table import Lineage


def open_steps(folder: RunFolder) -> list[Json]:
    """The keepers' entries whose step is not known to be over."""
    entries = folder.read_all("keeper-", records.KEEPER).values()
    unfinished = (
        e for e in entries if not e["findings"] or unconfirmed(e["findings"]["resources"])
    )
    return sorted((e for e in unfinished if e["step"]), key=lambda entry: entry["step"]["id"])


def survey(registry: Registry, runs: list[tuple[Json, RunFolder]] | None = None) -> list[Json]:
    runs = list(registry.runs()) if runs is None else runs
    place, lineage = system.place(), Lineage(system.processes() if runs else ())
    runs = sorted(runs, key=lambda pair: pair[0]["started"])
    return [_run(run, folder, store.standing(run, place), lineage) for run, folder in runs]


def _run(run: Json, folder: RunFolder, standing: str, lineage: Lineage) -> Json:
    if standing == store.FOREIGN:
        lineage = Lineage(())
    state = "cancelling" if standing == store.LIVE and run["cause"] else standing
    census = (folder.read("seen", records.SEEN) or {}).get("steps", ())
    seen = {step["id"]: step["processes"] for step in census}
    steps = [_step(entry, seen, lineage) for entry in open_steps(folder)]
    held = [entry["resource"] for entry in folder.read_all("resource-", records.RESOURCE).values()]
    owner = lineage.find(run["owner"])
    return {
        **{field: run[field] for field in ("id", "name", "host", "started", "job_store", "leader")},
        "state": state,
        "pid": run["owner"][0],
        "age": time.time() - run["started"],
        **_totals([*steps, *([owner._asdict()] if owner else [])]),
        "steps": steps,
        "batch_jobs": [
            {"scheduler": r["scheduler"], "id": r["id"]} for r in held if r["kind"] == "batch-job"
        ],
    }


def _step(entry: Json, seen: dict[int, list[list[int]]], lineage: Lineage) -> Json:
    step = entry["step"]
    known = (lineage.find(identity) for identity in step["processes"] + seen.get(step["id"], []))
    roots = list(filter(None, known))
    if system.can_fork and (keeper := lineage.find(entry["keeper"])):
        roots += lineage.below(keeper.pid)
    processes = [_process(process) for process in lineage.families(roots)]
    own = step["container"]
    containers = [{"engine": own["engine"][0], "name": own["name"] or own["label"]}] if own else []
    for record in step["adopted"]:
        containers += ({"engine": record["engine"][0], "name": c} for c in record["containers"])
    return {
        "name": step["name"],
        "role": step["role"],
        "age": time.time() - step["started"],
        **_totals(processes),
        "processes": processes,
        "containers": containers,
    }


def _process(process: Process) -> Json:
    return {
        **{field: getattr(process, field) for field in ("pid", "parent", "name", "cpu", "memory")},
        "age": time.time() - system.started_at(process),
        "command": system.command_line(process),  # read live, never stored
    }


def _totals(parts: list[Json]) -> Json:
    return {field: sum(part[field] for part in parts) for field in ("cpu", "memory")}
