"""The report's rows for steps, of which there may be millions."""

from __future__ import annotations

import heapq
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from .records import StepRecord, StepRow, StepState

_MOST_ROWS = 10_000
_OF_EACH_SORT = 1000


def new_row(step: StepRecord, host: str, now: float, state: StepState, why: str | None) -> StepRow:
    """The row of a step that has just ended, without the figures that only its keeper has."""
    row: StepRow = {
        "name": step["name"],
        "host": host,
        "started": step["started"],
        "seconds": max(0, now - step["started"]),
        "state": state,
        "detail": why,
        "exit_status": None,
        "signal": None,
        "cpu": None,
        "peak_memory": None,
    }
    if not step["container"]:
        row["directories"] = step.get("own_directories", [])
    return row


def measured_row(
    step: StepRecord,
    host: str,
    status: int | None,
    usage: tuple[float, int] | None,
    stopped: str | None,
    failure: str | None = None,
) -> StepRow:
    """The row of a step whose keeper saw it end just now. `usage` is its CPU time and memory."""
    state: StepState = "succeeded" if status == 0 and not failure else "failed"
    row = new_row(step, host, time.time(), "cancelled" if stopped else state, stopped or failure)
    if status is not None:
        row["exit_status"], row["signal"] = (status, None) if status >= 0 else (None, -status)
    # A container's or an MPI job's work is done by processes that we never reap.
    if usage and not (step["container"] or step["adopted"] or step["launcher"]):
        row["cpu"], row["peak_memory"] = usage
    return row


class StepTable:
    """The rows, in the order in which their steps ended, and a count of those that were dropped."""

    def __init__(self) -> None:
        self.rows: list[StepRow] = []
        self.left_out: Counter[str] = Counter()

    def add(self, rows: Iterable[StepRow], left_out: Mapping[str, int]) -> None:
        """Take in more rows. Beyond 10,000 it keeps those that a reader would look for."""
        self.rows += rows
        self.left_out.update(left_out)
        if len(self.rows) > _MOST_ROWS:
            self._thin_out()

    def correct(
        self, name: str, started: float, state: StepState, why: str | None
    ) -> list[StepRow]:
        """The runner judges a step by more than its exit status. Returns the row that changed."""
        for row in reversed(self.rows):
            if (row["name"], row["started"]) == (name, started):
                row["state"], row["detail"] = state, why
                return [row]
        return []

    def finished(self) -> int:
        """How many steps have ended by themselves."""
        states = self.left_out + Counter(row["state"] for row in self.rows)
        return states["succeeded"] + states["failed"]

    def _thin_out(self) -> None:
        failed = [row for row in self.rows if row["state"] == "failed"]
        cancelled = [row for row in self.rows if row["state"] == "cancelled"]
        sorts = (
            failed[:_OF_EACH_SORT] + failed[-_OF_EACH_SORT:],
            cancelled[-_OF_EACH_SORT:],
            heapq.nlargest(_OF_EACH_SORT, self.rows, key=lambda row: row["seconds"]),
            heapq.nlargest(_OF_EACH_SORT, self.rows, key=lambda row: row["peak_memory"] or 0),
            self.rows[-_OF_EACH_SORT:],
        )
        wanted = {id(row) for sort in sorts for row in sort}
        self.left_out.update(row["state"] for row in self.rows if id(row) not in wanted)
        self.rows = [row for row in self.rows if id(row) in wanted]
