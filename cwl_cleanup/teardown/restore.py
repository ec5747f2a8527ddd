"""A command of its own, which a follow-up job runs before `reap`. Queued jobs carry its name.

Where each job has a private /tmp, a leader's registry goes with its job. This finds that leader's
batch jobs by their labels, and ends them as its warden would have.
"""

from __future__ import annotations

import os
import sys
from typing import TypedDict

from ..core.records import RunRecord
from ..core.report import Report
from ..core.validation import parse
from ..resources.batch.records import BatchJobRecord
from ..resources.batch.schedulers import SCHEDULERS, labels
from ..resources.batch.schedulers.interface import Query
from ..system import system
from ..system.entries import ignore
from ..system.reactor import Reactor
from ..system.registry_access import open_registry, run_state
from .recover import recover

_ANSWERS_WITHIN = 120.0


class _Entry(TypedDict):
    """`job` is the record of the run's first batch job, which the others resemble."""

    run: RunRecord
    job: BatchJobRecord


async def _restore(reactor: Reactor, run: RunRecord, first: BatchJobRecord) -> None:
    registry = open_registry(ignore, create=True)
    state = run_state(run, system.host_identity())
    if state == "live" or (state == "orphaned" and registry.folder(run["id"]).names()):
        return  # The rest is for `reap`.
    records = await _find_jobs(reactor, run["id"], first)
    if state == "foreign":  # After a reboot, the pids in any folder that it left are not its own.
        run["id"] = os.urandom(6).hex()
    folder = registry.folder(run["id"])
    if records and folder.path:
        os.makedirs(folder.path, 0o700, exist_ok=True)
        for record in records:
            folder.write(f"resource-job-{record['id']}", {"resource": record})
        folder.write("run", run)
        if report := await recover(reactor, registry, run, folder):
            print(Report(report))


async def _find_jobs(reactor: Reactor, run: str, first: BatchJobRecord) -> list[BatchJobRecord]:
    if first["scheduler"] not in SCHEDULERS:
        return []
    query = Query(first.get("address", []), [], ["toil_job_*"])
    deadline, records = reactor.after(_ANSWERS_WITHIN), []
    for job in await SCHEDULERS[first["scheduler"]].listing(query, reactor, deadline):
        for label in labels.found_in(job.label):
            if (number := labels.issue_number(label, run)) is not None:
                record = first.copy()
                record.update({"id": job.id, "receipt": None, "label": label, "name": job.name})
                if "worker" in first:
                    record["worker"] = {**first["worker"], "number": number, "job": job.name}
                records.append(record)
    return records


def main(text: str) -> None:
    """`text` is the entry as JSON, in hexadecimal, so that no scheduler's quoting can spoil it."""
    entry, reactor = parse(bytes.fromhex(text), _Entry, 1), Reactor()
    system.become("warden", reactor, lambda name: None)
    reactor.run(_restore(reactor, entry["run"], entry["job"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
