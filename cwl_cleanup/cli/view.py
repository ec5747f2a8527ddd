"""In a command: this user's runs and reports on every host, as one collection."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import NamedTuple, TypedDict, TypeVar

from ..core import limits, report, verdict
from ..core.cause import Cause
from ..core.records import KeptOutput, LiveRun, Outcome, ReportedRun, ReportRecord, TimedCause
from ..core.text import short_host
from ..system import system
from ..system.entries import OnError
from ..system.history import History
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor
from ..system.registry_access import open_registry, run_state
from ..system.shared_state import SharedState, shared_root
from . import queue


class _SummaryAdditions(TypedDict, total=False):
    exit_status: int | None
    kept_outputs: list[KeptOutput]


class Summary(_SummaryAdditions):
    """As much of a report as lists and look-ups need. Checking the rest would be too slow."""

    run: ReportedRun
    cause: TimedCause
    kept: list[str]
    unconfirmed: list[Outcome]


S = TypeVar("S", Summary, ReportRecord)


class Elsewhere(NamedTuple):
    """A run that has not reported its end, and is not in this host's registry."""

    run: LiveRun
    silent_for: float
    is_lost: bool


class View:
    """Making it raises CleanupError for an unsafe registry. A home that fails is only skipped."""

    def __init__(self, reactor: Reactor, on_error: OnError) -> None:
        self.here = system.host_identity()
        self.registry = open_registry(on_error)
        self.shared = _open_shared(reactor, on_error)
        self.histories = [self.registry.history, *([self.shared.history] if self.shared else [])]
        self._sources: dict[str, tuple[History, str]] = {}

    @functools.cached_property
    def unreported(self) -> list[tuple[LiveRun, float]]:
        """As `SharedState.runs`, without the runs that are in this host's registry."""
        local = {r["id"] for r, _ in self.registry.runs() if run_state(r, self.here) != "foreign"}
        runs = self.shared.runs() if self.shared else ()
        return [(run, silent_for) for run, silent_for in runs if run["id"] not in local]

    @functools.cached_property
    def elsewhere(self) -> list[Elsewhere]:
        """Oldest first. It asks the scheduler about those that are in batch jobs."""
        ended = {_id_in(name) for name in self.registry.history.files()} if self.unreported else ()
        runs = [pair for pair in self.unreported if pair[0]["id"] not in ended]
        jobs = queue.states(job for run, _ in runs if (job := run.get("job")))
        found = [Elsewhere(r, silent, self._is_lost(r, silent, jobs)) for r, silent in runs]
        # A run that has ended since we read its record is not lost.
        still = (
            e for e in found if not e.is_lost or (self.shared and self.shared.run(e.run["id"]))
        )
        return sorted(still, key=lambda each: each.run["started"])

    def summaries(self) -> Iterator[Summary]:
        """The latest of each run's reports, newest first."""
        files = {name: (h, path) for h in self.histories[::-1] for name, path in h.files().items()}
        seen = set()
        for name in sorted(files, reverse=True):
            history, path = files[name]
            if (run_id := _id_in(name)) not in seen and (data := history.read(path, Summary)):
                seen.add(run_id)
                self._sources[data["run"]["id"]] = history, path
                yield self._without_pruned(data)

    def whole(self, summary: Summary) -> ReportRecord | None:
        """The report that one of the `summaries` is from."""
        history, path = self._sources[summary["run"]["id"]]
        data = history.read(path, ReportRecord)
        return data and self._without_pruned(data)

    def report_of(self, run_id: str) -> ReportRecord | None:
        """The latest report of that run."""
        found = (data for history in self.histories for data in history.reports(run_id))
        latest = max(found, key=lambda data: data["run"]["ended"], default=None)
        return latest and self._without_pruned(latest)

    def lost_reports(self) -> list[ReportRecord]:
        """What can be said of the runs that are lost, in the form of reports."""
        return [lost_report(each.run, each.silent_for) for each in self.elsewhere if each.is_lost]

    @functools.cached_property
    def _pruned(self) -> list[dict[str, set[str]]]:
        return [history.pruned() for history in self.histories]

    def _without_pruned(self, data: S) -> S:
        run_id = data["run"]["id"]
        if data["kept"] and (gone := {p for each in self._pruned for p in each.get(run_id, ())}):
            data["kept"] = [path for path in data["kept"] if path not in gone]
            if "kept_outputs" in data:
                data["kept_outputs"] = [k for k in data["kept_outputs"] if k["path"] not in gone]
        return data

    def _is_lost(
        self, run: LiveRun, silent_for: float, jobs: dict[tuple[str, str], queue.JobState]
    ) -> bool:
        if run_state(run, self.here) != "foreign":  # Its job has a /tmp of its own.
            return not system.find(run["warden"])
        if run["host"] == self.here["host"] and run["boot"] != self.here["boot"]:
            return True
        state = jobs.get((job["scheduler"], job["id"])) if (job := run.get("job")) else None
        if state and state.has_ended:
            # Two clusters may share a home, and so the job with that id may be another one.
            is_same = state.node and short_host(run["host"]) == short_host(state.node)
            return bool(is_same) or silent_for > limits.SIGN_OF_LIFE_EVERY + limits.RUN_LOOKS_EVERY
        return silent_for > limits.LOST_AFTER


def lost_report(run: LiveRun, silent_for: float, why: str | None = None) -> ReportRecord:
    """Its time is that at which the run was last seen alive."""
    findings, seen = report.Findings(), max(run["started"], time.time() - silent_for)
    why = why or f"it never reported its end; run `cwl-cleanup reap` on {run['host']}"
    findings.resources.append(verdict.unconfirmed_outcome("run", run["name"], run["host"], why))
    data = report.assemble(run, Cause("lost", "its job or its host has gone").at(seen), findings)
    data["run"]["ended"] = seen
    return data


def _id_in(file_name: str) -> str:
    return file_name[file_name.index("-") + 1 : -len(".json")]


def _open_shared(reactor: Reactor, on_error: OnError) -> SharedState | None:
    """The first look is a child's, so that a home that hangs costs only a wait."""
    if (root := shared_root()) is None:
        return None
    state = SharedState(root, on_error)

    def exists(progress: Progress) -> bool:
        progress(root)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            state.check()
            return True
        return False

    try:
        deadline = reactor.after(limits.LOOP_ANSWERS_WITHIN)
        return state if reactor.run(run_isolated(reactor, exists, deadline)) else None
    except OSError as error:
        on_error(f"the runs on other hosts: {error}")
        return None
