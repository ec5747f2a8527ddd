"""Ending what belongs to a run and not to any step, in the order that makes it safe."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from ..core import report
from ..core.cause import Cause
from ..core.loop import Deadline
from ..core.records import KEEPER, allowance, new_step
from ..core.registry import Registry, RunFolder, write_atomically
from ..core.report import Findings
from ..core.settings import Settings
from ..core.states import GONE, Resource, end
from ..core.validation import Json
from ..resources.batch_jobs import BatchJobs, id_in_receipt, was_cut_short
from ..resources.commands import Command
from ..resources.directories import Directories, SecretFiles, holds_anything
from ..resources.processes.tree import Processes
from ..system import system
from ..system.reactor import Reactor

# A worker ends its own steps within their grace period, and then has to unwind.
_WORKER_UNWINDS_WITHIN = 8.0
_EPILOGUE_LIMIT = 30.0


class Holdings:
    """The run's registered resources. One that cannot be confirmed gone stays registered."""

    def __init__(self, reactor: Reactor, folder: RunFolder, findings: Findings) -> None:
        self.records: dict[str, Json] = {}
        self._reactor = reactor
        self._folder = folder
        self._findings = findings
        self._host = system.place()["host"]
        self._tried: set[str] = set()

    def register(self, key: str, record: Json) -> None:
        self.records[key] = record
        self._folder.write(f"resource-{key}", {"resource": record})

    def release(self, key: str) -> None:
        if record := self.records.pop(key, None):
            self._folder.remove(f"resource-{key}")
            if record.get("receipt"):
                with contextlib.suppress(OSError):
                    os.unlink(record["receipt"])

    def _keys(self, *kinds: str) -> list[str]:
        return [key for key, record in self.records.items() if record["kind"] in kinds]

    async def end_jobs(self, keys: list[str], grace: Deadline) -> list[Json]:
        keys = [key for key in keys if key in self.records and key not in self._tried]
        self._tried.update(keys)
        queues: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        endings: list[Coroutine[Any, Any, Json]] = []
        for key in keys:
            record = self.records[key]
            if record["kind"] == "worker":
                endings.append(self._end(self._worker(record), [key], grace))
            elif job := record["id"] or id_in_receipt(record["receipt"] or ""):
                record["id"] = job
                queues[record["scheduler"], record["site"]].append(key)
            else:
                if was_cut_short(record["receipt"] or ""):
                    why = "its submit command never answered; look in the scheduler's queue"
                    self._findings.resources.append(
                        report.unconfirmed_outcome(
                            "batch-job", "with an unknown id", self._host, why
                        )
                    )
                self.release(key)
        for same in queues.values():
            jobs = BatchJobs(self._reactor, [self.records[key] for key in same])
            endings.append(self._end(jobs, same, grace))
        return await self._reactor.together(endings)

    def _worker(self, record: Json) -> Resource:
        step = new_step(0, record["name"], record["name"], "worker", Settings())
        tree = system.orphaned_tree(self._reactor, [record["process"]])
        return Processes(self._reactor, tree, step, set(), last=False)

    async def _end(self, resource: Resource, keys: list[str], grace: Deadline) -> Json:
        await end(resource, self._reactor, grace)
        outcome = resource.outcome(self._host)
        if resource.state != GONE or (resource.count and resource.kind != "epilogue"):
            self._findings.resources.append(outcome)
        for key in keys:
            still_queued = (
                isinstance(resource, BatchJobs) and self.records[key]["id"] in resource.ids
            )
            if resource.state == GONE or (isinstance(resource, BatchJobs) and not still_queued):
                self.release(key)
        return outcome

    async def end_all(
        self, steps: Coroutine[Any, Any, Any], grace: Deadline, hinted: float = 0
    ) -> None:
        def jobs_due() -> float:
            return grace() + hinted + _WORKER_UNWINDS_WITHIN

        # A job's id is known only once its submit command, which is a step, has finished.
        known = [k for k in self._keys("worker", "batch-job") if self.records[k].get("id", True)]
        others = self._reactor.start(self.end_jobs(known, jobs_due))
        await steps
        await self.end_jobs(self._keys("batch-job"), jobs_due)
        await self._reactor.until(lambda: others.done)

        now = self._reactor.after(0)
        for key in self._keys("secret-file"):
            await self._end(SecretFiles(self.records[key]), [key], now)
        running = [
            o for o in report.unconfirmed(self._findings.resources) if o["kind"] != "teardown"
        ]
        # Inner directories first: one that is kept may have to move out of an outer one.
        by_depth = sorted(self._keys("directory"), key=lambda k: -len(self.records[k]["prefix"]))
        for key in [] if running else by_depth:
            await self._end(Directories(self.records[key], self._findings.kept), [key], now)
        self._findings.kept[:] = filter(holds_anything, dict.fromkeys(self._findings.kept))

    async def run_epilogues(self, draft: Callable[[], Json]) -> None:
        for key in self._keys("epilogue"):
            argv, feed = self.records[key]["argv"], json.dumps(draft()).encode()
            self.release(key)
            command = Command(self._reactor, "epilogue", argv, _EPILOGUE_LIMIT, feed)
            await self._end(command, [], self._reactor.after(0))


def hinted_extra(registry: Registry | None, run: Json) -> float:
    """How far beyond a Toil leader's grace period its workers' steps on this node may go."""
    if not (registry and run["job_store"]):
        return 0
    jobs = (folder for job, folder in registry.runs() if job["leader"] == run["id"])
    entries = (entry for folder in jobs for entry in folder.read_all("keeper-", KEEPER).values())
    allowed = (allowance(entry["step"]) for entry in entries if entry["step"])
    return float(max([run["grace"], *allowed]) - run["grace"])


async def conclude(
    registry: Registry | None,
    folder: RunFolder,
    holdings: Holdings,
    run: Json,
    findings: Findings,
    acknowledgements: list[Json],
    warn: Callable[[str], None],
) -> Json:
    """Write the report, and clear the run from the registry unless something is still to do."""
    cause = Cause(*(run["cause"][field] for field in Cause._fields))

    def draft() -> Json:
        return report.assemble(run, cause, run["cause"]["at"], findings, acknowledgements)

    await holdings.run_epilogues(draft)
    data = draft()
    if run["report"]:
        try:
            write_atomically(run["report"], json.dumps(data, indent=2).encode() + b"\n")
        except OSError as error:
            warn(f"could not write the report to {run['report']}: {error.strerror}")
    is_routine_job = run["leader"] and cause.kind == "finished" and not findings.resources
    if registry and not is_routine_job:
        registry.archive(data)

    for name, entry in folder.read_all("keeper-", {"findings": (report.FINDINGS, None)}).items():
        if not _needs_another_try(entry, findings):
            folder.remove(name)
    if folder.names("keeper-") or folder.names("resource-") or folder.unreadable:
        folder.write("run", {**run, "settled": time.time()})
    else:
        folder.destroy()
    return data


def _needs_another_try(entry: Json, everything: Findings) -> bool:
    def retriable(outcomes: list[Json]) -> bool:
        return any(o["kind"] not in ("teardown", "epilogue") for o in report.unconfirmed(outcomes))

    found = entry["findings"]
    # While directories wait for a later `reap`, so must the list of those to keep.
    return bool(found) and (retriable(found["resources"]) or retriable(everything.resources))
