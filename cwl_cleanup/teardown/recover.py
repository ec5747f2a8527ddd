"""Finishes the work of a run whose warden is dead, from what the registry says.

It runs in `reap` and `cancel`, and in the processes that a runner or a warden starts for it.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence

from ..core import limits, verdict
from ..core.cause import FOUND_DEAD, RUNNER_DIED, Cause
from ..core.loop import Deadline
from ..core.records import (
    FindingsRecord,
    KeeperEntry,
    ReportRecord,
    RunRecord,
    StepRecord,
    StepRow,
    StoredIdentity,
)
from ..core.settings import Settings
from ..core.states import Grace
from ..core.step_table import new_row
from ..core.steps import allowance, grace_of
from ..resources.detached import routes
from ..system import step_log, system
from ..system.interface import Process, Traces
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..system.registry_access import run_state
from . import detached
from .detached import DetachedTeardown
from .run import RunTeardown
from .step import Save, StepTeardown, sweep


def orphans(registry: Registry) -> list[tuple[RunRecord, RunFolder]]:
    """The runs on this host whose runner is dead, or that ended with something unconfirmed."""
    here = system.host_identity()
    return [pair for pair in registry.runs() if run_state(pair[0], here) == "orphaned"]


def traces(
    step: StepRecord, samples: Mapping[int, list[StoredIdentity]], warden: StoredIdentity
) -> Traces:
    """All that is on record of a step's processes. None of them is older than its `warden`."""
    known = [*step["processes"], *samples.get(step["id"], [])]
    return Traces(known, step.get("group"), step.get("mark"), since=warden[1])


async def recover(
    reactor: Reactor,
    registry: Registry,
    run: RunRecord,
    folder: RunFolder,
    cause: Cause = RUNNER_DIED,
    grace: float | None = None,
) -> ReportRecord | None:
    """End the run, once its surviving keepers have finished. `grace` replaces the run's own.

    Returns the report, or None if another process did the work. Raises TimeoutError if that
    process is stuck.
    """
    try:
        lock = folder.open_lock()
    except FileNotFoundError:
        return None
    try:
        keepers = folder.keepers().values()
        for identity in [run["warden"], *(entry["keeper"] for entry in keepers)]:
            if survivor := system.find(identity):
                system.send_signal(survivor, "SIGCONT")
        longest = max([run["grace"], *(allowance(e["step"]) for e in keepers if e["step"])])
        patience = reactor.after(limits.run_is_over_within(longest))
        if not await _take_lock(reactor, lock, patience):
            raise TimeoutError(f"run {run['id']} is still being torn down by another process")
        # Whoever held the lock may have finished the run, or changed its record, while we waited.
        current = folder.read("run", RunRecord)
        if current is None:
            return None
        if not system.find(current["owner"]):
            current["reaped"] = time.time()
            current["cause"] = current["cause"] or FOUND_DEAD.at(_last_seen(folder))
        current["cause"] = current["cause"] or cause.at(time.time())
        return await _recover_locked(reactor, registry, current, folder, grace)
    finally:
        folder.close_lock(lock)


def _last_seen(folder: RunFolder) -> float:
    """Only the run's own processes write these files."""
    paths = (
        folder.file("run"),
        folder.file("seen"),
        os.path.join(folder.path or "", step_log.FILE),
    )
    return max(map(os.path.getmtime, filter(os.path.exists, paths)))


async def wait_for_keepers(reactor: Reactor, folder: RunFolder, grace: float) -> None:
    """For a run that a full disk left without a record. An empty file can still be locked."""
    with contextlib.suppress(OSError):
        lock = folder.open_lock()
        try:
            await _take_lock(reactor, lock, reactor.after(limits.keeper_reports_within(grace)))
        finally:
            folder.close_lock(lock)


async def _take_lock(reactor: Reactor, lock: int, deadline: Deadline) -> bool:
    if system.lock(lock, wait=False):
        return True
    from ..system.locks import lock_in_background  # It would slow the start of every warden.

    waiting = lock_in_background(lock, lambda fd: system.lock(fd, wait=True), reactor.wake)
    if not await reactor.until(waiting.done, deadline):
        return False
    waiting.result()
    return True


async def _recover_locked(
    reactor: Reactor, registry: Registry, run: RunRecord, folder: RunFolder, grace: float | None
) -> ReportRecord:
    teardown, samples = RunTeardown(reactor, registry, run, folder), folder.samples()
    teardown.findings.steps = logged = step_log.read(folder)
    in_log = {(row["name"], row["started"]) for row in logged.rows}
    assert run["cause"]
    last_seen = run["cause"]["at"] if "reaped" in run else time.time()

    async def recover_step(name: str, entry: KeeperEntry) -> None:
        step, before = entry["step"], entry["findings"]

        def save(findings: FindingsRecord | None) -> None:
            entry["findings"] = findings or before
            folder.write(name, entry)

        if step and (before is None or verdict.unproved(before["resources"]) or run["settled"]):
            found = traces(step, samples, run["warden"])
            findings = await _end_step(reactor, step, found, before, save, grace, last_seen)
            if before and not run["settled"]:  # No report has named these, and none is run again.
                failed = verdict.unproved(before["resources"])
                findings["resources"] += (each for each in failed if each["kind"] == "teardown")
            save(findings)
        if stored := entry["findings"]:
            rows = [r for r in stored.get("steps", ()) if (r["name"], r["started"]) not in in_log]
            teardown.findings.add({**stored, "steps": rows})

    async def end_helpers(mark: int) -> None:
        spare = {name for e in keepers.values() if e["step"] for name in e["step"]["spare"]}
        tree = system.orphaned_tree(reactor, Traces((), None, mark, since=run["warden"][1]))
        teardown.findings.add(await sweep(reactor, tree, run["name"], [*Settings().spare, *spare]))

    keepers, mark = folder.keepers(), run.get("helper_mark")
    ending = set(keepers)
    work = DetachedTeardown(reactor, lambda: not ending)
    longest = _add_steps(work, run, folder, keepers.values(), logged.rows, grace)

    async def end_step(name: str) -> None:
        try:
            await recover_step(name, keepers[name])
        finally:
            ending.remove(name)

    async def end_detached_work() -> None:
        await work.run(Grace(reactor.clock, longest))
        await reactor.until(lambda: not ending)
        teardown.findings.add_later_look(work.findings)

    endings = [*map(end_step, keepers), end_detached_work()]
    steps = reactor.together([*endings, *([end_helpers(mark)] if mark else [])])
    seconds = run["grace"] + teardown.extra_time_for_jobs() if grace is None else grace
    report = await teardown.finish(steps, reactor.after(seconds), registry.on_error)
    await teardown.share(report)
    teardown.clear()
    return report


def _add_steps(
    work: DetachedTeardown,
    run: RunRecord,
    folder: RunFolder,
    entries: Iterable[KeeperEntry],
    logged: Sequence[StepRow],
    grace: float | None,
) -> float:
    """Before any signal: add those that were cut off, and return their longest grace period.

    The tool's variables are not stored, so they must be ours, or those of a process that is left.
    """
    work.answers_within, work.must_answer = limits.ENGINE_CONFIRMS_WITHIN, bool(run["settled"])
    lacking, samples = set[str](), folder.samples()
    over = {(row["name"], row["started"]) for row in logged if row["state"] != "cancelled"}
    for entry in entries:
        step, before = entry["step"], entry["findings"]
        rows = before.get("steps", ()) if before else ()
        if before:
            was_cut_off = bool(before["kept"]) or any(row["state"] == "cancelled" for row in rows)
        else:  # A keeper tells of a step's end before it clears its entry.
            was_cut_off = not (step and (step["name"], step["started"]) in over)
        if step and was_cut_off and detached.could_detach(step):
            trail = detached.trail_of(step)
            trail.ended = min((row["started"] + row["seconds"] for row in rows), default=math.inf)
            known = traces(step, samples, run["warden"]).known
            living = [process for process in map(system.find, known) if process]
            envs = [found[0] for found in map(system.surroundings, living) if found]
            route, missing = routes.recover(step, [*envs, *routes.as_in_a_job(os.environ)])
            work.steps[trail] = step
            work.routes.update([route, *routes.exported(living, step)])
            lacking.update(missing)
    for name in sorted(lacking):
        work.name_unasked("process", f"whatever was started through {name}", "we lack its value")
    session = next((trail.session for trail in work.steps), None)
    finished = detached.trails_of_finished(logged, session)
    work.finished, work.routes = lambda: finished, work.routes or {routes.our_own()}
    return max((grace_of(step, grace) for step in work.steps.values()), default=0)


async def _end_step(
    reactor: Reactor,
    step: StepRecord,
    found: Traces,
    before: FindingsRecord | None,
    save: Save,
    grace: float | None,
    last_seen: float,
) -> FindingsRecord:
    tree, mark = system.orphaned_tree(reactor, found), found.mark
    members = tree.members()
    is_marked = mark and all(system.has_mark(process, mark) for process in members)
    teardown = StepTeardown(reactor, tree, step, None, save)
    teardown.client_exited_cleanly = before is not None
    unfinished = before is None or bool(before["kept"])
    findings = await teardown.run(Grace(reactor.clock, grace_of(step, grace)), unfinished)
    if before and before.get("steps"):
        findings["steps"] = before["steps"]
    elif step["role"] == "tool":
        host, why = system.host_identity()["host"], "it was ended from the registry"
        findings["steps"] = [
            new_row(step, host, time.time() if members else last_seen, "cancelled", why)
        ]
    young = [p for p in system.processes() if p.start >= found.since]
    others = [p for p in young if p.identity not in teardown.left_alone and p.pid != os.getpid()]
    suspects = dict.fromkeys(
        _in_group(step, others) + ([] if is_marked else _in_directory(step, others))
    )
    if suspects:
        names = ", ".join(f"{process.name} (pid {process.pid})" for process in suspects)
        why = "in the step's process group or directory, but never seen, so not proved ours"
        host = system.host_identity()["host"]
        findings["resources"].append(
            verdict.unconfirmed_outcome("process", names, host, why, step["name"])
        )
    return findings


def _in_group(step: StepRecord, processes: list[Process]) -> list[Process]:
    """The step's group may have emptied, and its id passed to a stranger, so we only name them."""
    # In the first release, a step's command led its group.
    group = step.get("group", step["processes"][0][0] if step["processes"] else None)
    if group is None or system.process(group):
        return []
    return [process for process in processes if process.group == group]


def _in_directory(step: StepRecord, processes: list[Process]) -> list[Process]:
    """Where a step has no mark, or has dropped it, this is the only trace of one that detached."""
    if not step["directory"]:
        return []
    inside = os.path.realpath(step["directory"]) + os.sep
    places = ((process, system.surroundings(process)) for process in processes)
    return [
        process
        for process, place in places
        if place
        and any((p + os.sep).startswith(inside) for p in (place[1], place[0].get("HOME", "")))
    ]
