"""In the runner: its own share of a run's report. The warden has the rest."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable

from ..core import kept, report, verdict
from ..core.cause import Cause
from ..core.errors import CleanupError
from ..core.messages import Close
from ..core.records import Acknowledgement, FindingsRecord, ReportRecord, RunInfo
from ..core.report import Findings, Report
from ..core.settings import Settings
from ..system import system
from ..system.entries import write_report_file
from . import placement

_MOST_KEPT_LINES = 3


def new_run_info(
    settings: Settings, name: str, leader: str | None, is_whole_process: bool
) -> RunInfo:
    """What is known of a run that this process begins now. Raises CleanupError."""
    myself = system.process(os.getpid())
    if myself is None:
        raise CleanupError("cannot find this process: is /proc mounted for its pid namespace?")
    return {
        **system.host_identity(),
        "id": os.urandom(6).hex(),
        "name": settings.name or name,
        "started": time.time(),
        "owner": myself.identity,
        "grace": settings.grace,
        "report": settings.report,
        "is_whole_process": is_whole_process,
        "job_store": None,
        "leader": leader,
        "resume": None,
        "exit_status": None,
        "user": _user_name(),
        "directory": _working_directory(),
        "cache": None,
        "only_processes": False,
        "job": placement.batch_job(),
        "shared": None if leader else placement.shared_directory(),
        "has_begun": bool(leader) or not is_whole_process,
    }


class RunnerFindings:
    """What the runner has found out by itself, such as what happened on other nodes."""

    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._findings = Findings()
        self._acknowledgements: list[Acknowledgement] = []

    def add(self, findings: FindingsRecord, acknowledgements: Iterable[Acknowledgement]) -> None:
        """Any thread may call it, until the run closes."""
        self._findings.add(findings)
        self._acknowledgements += acknowledgements

    def close_message(self, cause: Cause, at: float | None, exit_code: int | None) -> Close:
        """What hands it all to the warden."""
        return {
            "type": "close",
            "cause": cause.to_record(),
            "at": at,
            "exit_status": exit_code,
            "findings": self._findings.to_record(),
            "acknowledgements": self._acknowledgements,
        }

    def report_without_warden(
        self,
        cause: Cause,
        exit_code: int | None,
        may_have_left_work: bool,
        warn: Callable[[str], None],
    ) -> ReportRecord:
        """For when neither the warden nor its successor gave one. It writes the report's file."""
        info, why = self._info, "its warden gave no report; try `cwl-cleanup reap`"
        if may_have_left_work:
            self._findings.resources.append(
                verdict.unconfirmed_outcome("run", info["name"], info["host"], why)
            )
        data = report.assemble(
            info, cause.at(time.time()), self._findings, self._acknowledgements, None, exit_code
        )
        if path := info["report"]:
            try:
                write_report_file(path, data)
            except OSError as error:
                warn(f"could not write the report to {path}: {error}")
        return data

    def closing_lines(self, data: ReportRecord, cause: Cause, was_cancelled: bool) -> list[str]:
        """What to tell the user of this report. Of an uneventful run, nothing."""
        ended_siblings = cause.kind == "fail-fast" and data["resources"]
        has_left_outputs = cause.kind == "exception" and data["kept"]
        is_eventful = was_cancelled or self._acknowledgements or ended_siblings or has_left_outputs
        if not (is_eventful or data["unconfirmed"]):
            return []
        details = kept.details(data, report.kept_outputs(data), most=_MOST_KEPT_LINES)
        return [*details, *report.ways_to_end(data), str(Report(data))]


def _user_name() -> str:
    try:
        import pwd

        return pwd.getpwuid(os.geteuid()).pw_name
    except (ImportError, KeyError):  # On Windows, and in a container whose user has no name.
        return system.user()


def _working_directory() -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return os.getcwd()
    return None
