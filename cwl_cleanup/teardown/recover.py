"""Finishes the work of a run whose warden is dead, from what the registry says."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable

from ..core import records
from ..core.cause import RUNNER_DIED, Cause
from ..core.loop import Deadline
from ..core.registry import Registry, RunFolder
from ..core.report import Findings, unconfirmed, unconfirmed_outcome
from ..core.text import listed
from ..core.validation import Json
from ..system import registry_access as store
from ..system import system
from ..system.interface import Process
from ..system.reactor import Reactor
from .run import Holdings, conclude, hinted_extra
from .step import StepEnding

_TRY_AGAIN_UNASKED_AFTER = 600.0
_TEARDOWN_FINISHES_WITHIN = 60.0


def orphans(registry: Registry) -> list[tuple[Json, RunFolder]]:
    place = system.place()
    return [pair for pair in registry.runs() if store.standing(pair[0], place) == store.ORPHANED]


def neglected(registry: Registry) -> list[tuple[Json, RunFolder]]:
    """The orphans that a new run should see to: nobody else is at it, or has just tried."""

    def is_unlocked(folder: RunFolder) -> bool:
        try:
            lock = folder.open_lock()
        except OSError:
            return False
        try:
            return system.lock(lock, wait=False)
        finally:
            os.close(lock)

    long_ago = time.time() - _TRY_AGAIN_UNASKED_AFTER
    return [
        (r, f) for r, f in orphans(registry) if (r["settled"] or 0) < long_ago and is_unlocked(f)
    ]


async def wait_lock(reactor: Reactor, lock: int, deadline: Deadline, every: float = 3600) -> bool:
    if system.lock(lock, wait=False):
        return True
    taken = threading.Event()

    def take(copy: int) -> None:
        try:
            system.lock(copy, wait=True)
        finally:
            os.close(copy)
        taken.set()
        reactor.wake()

    threading.Thread(target=take, args=[os.dup(lock)], daemon=True).start()
    return await reactor.until(taken.is_set, deadline, every)


async def settle(
    reactor: Reactor,
    registry: Registry,
    run: Json,
    folder: RunFolder,
    cause: Cause = RUNNER_DIED,
    grace: float | None = None,
) -> Json | None:
    """The report, or None if someone else did the work. Raises TimeoutError if they are stuck."""
    try:
        lock = folder.open_lock()
    except FileNotFoundError:
        return None
    try:
        for identity in [run["warden"], *(e["keeper"] for e in _entries(folder).values())]:
            if survivor := system.find(identity):
                system.send_signal(survivor, "SIGCONT")
        patience = reactor.after(run["grace"] + _TEARDOWN_FINISHES_WITHIN)
        if not await wait_lock(reactor, lock, patience):
            raise TimeoutError(f"run {run['id']} is still being torn down by another process")
        current = folder.read("run", records.RUN)
        return current and await _settle_locked(reactor, registry, current, folder, cause, grace)
    finally:
        folder.close_lock(lock)


def _entries(folder: RunFolder) -> dict[str, Json]:
    return folder.read_all("keeper-", records.KEEPER)


async def _settle_locked(
    reactor: Reactor,
    registry: Registry,
    run: Json,
    folder: RunFolder,
    cause: Cause,
    grace: float | None,
) -> Json:
    run["cause"] = run["cause"] or {**cause._asdict(), "at": time.time()}
    findings = Findings()
    holdings = Holdings(reactor, folder, findings)
    for name, entry in folder.read_all("resource-", records.RESOURCE).items():
        holdings.records[name.removeprefix("resource-")] = entry["resource"]
    entries = _entries(folder)
    seen = {
        s["id"]: s["processes"] for s in (folder.read("seen", records.SEEN) or {}).get("steps", ())
    }
    if folder.unreadable:  # being unconfirmed also keeps the run's entries and its directories
        why = f"{listed(sorted(folder.unreadable))} in {folder.path} could not be read"
        findings.resources.append(unconfirmed_outcome("run", run["name"], run["host"], why))

    async def end_step(name: str, entry: Json) -> None:
        step, before = entry["step"], entry["findings"]
        if step and (before is None or unconfirmed(before["resources"]) or run["settled"]):
            known = step["processes"] + seen.get(step["id"], [])
            save = functools.partial(folder.write, name, entry)
            entry["findings"] = await _end_step(reactor, step, known, before, save, grace)
            save()
        if entry["findings"]:
            findings.add(entry["findings"])

    steps = reactor.together(end_step(name, entry) for name, entry in entries.items())
    hinted = hinted_extra(registry, run) if grace is None else 0
    await holdings.end_all(steps, reactor.after(run["grace"] if grace is None else grace), hinted)
    return await conclude(registry, folder, holdings, run, findings, [], registry.complain)


async def _end_step(
    reactor: Reactor,
    step: Json,
    known: list[list[int]],
    before: Json | None,
    save: Callable[[], None],
    grace: float | None,
) -> Json:
    ending = StepEnding(reactor, system.orphaned_tree(reactor, known), step, None, save)
    ending.client_exited_cleanly = before is not None
    unfinished = before is None or bool(before["kept"])
    found = await ending.run(reactor.after(step["grace"] if grace is None else grace), unfinished)
    if doubtful := _doubtful(step, ending):
        names = ", ".join(f"{process.name} (pid {process.pid})" for process in doubtful)
        why = "in the step's old process group, but never seen, so not proved ours"
        outcome = unconfirmed_outcome("process", names, system.place()["host"], why)
        found.resources.append({**outcome, "step": step["name"]})
    return found.to_json()


def _doubtful(step: Json, ending: StepEnding) -> list[Process]:
    if not step["processes"] or system.process(step["processes"][0][0]):
        return []
    group, born = step["processes"][0]
    suspects = (p for p in system.processes() if p.group == group and p.start >= born)
    return [process for process in suspects if process.identity not in ending.left_alone]
