"""Ending a whole run, and writing its report. Its warden does this, or `reap` if that has died."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from ..core import limits, report, verdict
from ..core.loop import Deadline, never
from ..core.records import Acknowledgement, KeeperEntry, Outcome, ReportRecord, RunRecord
from ..core.report import Findings
from ..core.steps import allowance
from ..core.text import listed
from ..resources.interface import TeardownContext
from ..system.entries import write_report_file
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..system.shared_state import SharedState
from . import kept
from .registered import RunResources

# Each is run at most once, so no later `reap` could do better.
_NEVER_RETRIED = ("teardown", "epilogue")
_BY_ITSELF = ("finished", "exception")


class RunTeardown:
    """Collects a run's findings, ends its registered resources, and writes its report.

    Use it from the event loop only, while holding the lock of the run's folder.
    """

    def __init__(
        self, reactor: Reactor, registry: Registry | None, run: RunRecord, folder: RunFolder
    ) -> None:
        """Without a `registry`, the report is not added to any history."""
        self.findings = Findings()
        self.acknowledgements: Sequence[Acknowledgement] = ()
        self.reported: set[str] = set()
        """The keepers' entries that need not be read, because their findings came by socket."""
        self.resources = RunResources(folder, TeardownContext(reactor, self.findings, self._draft))
        self._unknown: list[str] = []
        self._reactor = reactor
        self._registry = registry
        self._run = run
        self._folder = folder

    def add_doubt(self, why: str) -> None:
        """Something is wrong with the teardown itself, so that the run cannot count as clean."""
        run = self._run
        self.findings.resources.append(
            verdict.unconfirmed_outcome("run", run["name"], run["host"], why)
        )

    def extra_time_for_jobs(self) -> float:
        """How far beyond a Toil leader's grace period its workers' steps on this node may go."""
        if not (self._registry and self._run["job_store"]):
            return 0
        jobs = (folder for job, folder in self._registry.runs() if job["leader"] == self._run["id"])
        steps = (entry["step"] for folder in jobs for entry in folder.keepers().values())
        return max([self._run["grace"], *map(allowance, filter(None, steps))]) - self._run["grace"]

    async def finish(
        self, steps: Coroutine[Any, Any, object], grace: Deadline, warn: Callable[[str], None]
    ) -> ReportRecord:
        """End everything, and write the report. Call `clear` once that has been passed on.

        The run's record must have its cause. `steps` ends the steps, and adds their findings.
        """
        self.resources.read_folder()
        try:
            await self.resources.end_work(steps, lambda: grace() + limits.JOBS_GET_BEYOND_GRACE)
        except Exception as error:
            self.add_doubt(f"its teardown failed: {error!r}")
        for name in set(self._folder.names("keeper-")) - self.reported:
            self._folder.read(name, KeeperEntry)
        self._unknown = self._folder.not_understood()
        if self._unknown:
            self.add_doubt(f"{listed(self._unknown)} in {self._folder.path} could not be read")
        await self.resources.end_rest()
        await kept.measure(self._reactor, self.findings)
        await self.resources.end_last()
        return await self._write_report(warn)

    def clear(self) -> None:
        """Clear the run from the registry, unless something is still to do."""
        # While directories wait for a later `reap`, so must the lists of those to keep.
        may_retry = _may_retry(self.findings.resources)
        for name in set(self._folder.names("keeper-")).difference(self._unknown):
            entry = self._folder.read(name, KeeperEntry) if may_retry else None
            if not (entry and entry["step"]):
                self._folder.remove(name)
        if self._unknown or self._folder.names("keeper-") or self._folder.names("resource-"):
            self._folder.write("run", {**self._run, "settled": time.time()})
        else:
            self._folder.destroy()

    def _draft(self) -> ReportRecord:
        run, cause = self._run, self._run["cause"]
        assert cause
        has_failed = cause["kind"] in (*_BY_ITSELF, "fail-fast") and run.get("exit_status")
        was_cut_short = cause["kind"] not in _BY_ITSELF and (self.findings.kept or run["job_store"])
        resume = run.get("resume") if has_failed or was_cut_short else None
        data = report.assemble(
            run, cause, self.findings, self.acknowledgements, resume, run.get("exit_status")
        )
        return {**data, "reaped": run["reaped"]} if "reaped" in run else data

    async def _write_report(self, warn: Callable[[str], None]) -> ReportRecord:
        data, path = self._draft(), self._run["report"]
        if path:

            def write(progress: Progress) -> None:
                progress(path)
                write_report_file(path, data)

            try:
                await run_isolated(self._reactor, write)
            except OSError as error:
                warn(f"could not write the report to {path}: {error}")
        is_uneventful = data["cause"]["kind"] == "finished" and not (
            data["resources"] or data["kept"]
        )
        is_no_run = data["cause"]["kind"] in _BY_ITSELF and not self._run.get("has_begun", True)
        if self._registry and not (is_no_run or (self._run["leader"] and is_uneventful)):
            try:
                self._registry.history.archive(data)
                self._registry.history.trim()
            except OSError as error:
                self._registry.on_error(
                    f"{self._registry.history.directories[0]}: {error.strerror}"
                )
        return data

    async def share(self, data: ReportRecord, deadline: Deadline = never) -> None:
        """Put the report in the place of the run's record, for other hosts."""
        root = self._run.get("shared")

        def work(progress: Progress) -> None:
            assert root
            progress(root)
            SharedState(root).finish(data)

        if root and self._run.get("has_begun"):
            with contextlib.suppress(OSError):  # `reap` on this host makes up for it.
                await run_isolated(self._reactor, work, deadline)


def _may_retry(outcomes: list[Outcome]) -> bool:
    return any(outcome["kind"] not in _NEVER_RETRIED for outcome in verdict.unproved(outcomes))
