"""The rows of a run's ended steps, in its registry folder, where they survive all of our processes.

Each line of the file has the fields `steps` and `steps_left_out` of a report. The warden appends to
it, and `ps` and `reap` read it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import IO, TypedDict

from ..core.records import StepRow
from ..core.step_table import StepTable
from ..core.validation import Malformed, validate
from .registry import RunFolder

FILE = "rows.jsonl"
# A service's run may have millions of steps, so the file then begins anew from the thinned table.
_MOST_LINES = 20_000


class _Line(TypedDict):
    steps: list[StepRow]
    steps_left_out: dict[str, int]


class StepLog:
    """In the warden. A failure goes to the folder's `on_error`."""

    def __init__(self, folder: RunFolder, table: StepTable) -> None:
        self._folder = folder
        self._table = table
        self._file: IO[bytes] | None = None
        self._lines = 0

    def append(self, rows: Sequence[StepRow]) -> None:
        """Call it once they are in the table. A row that comes again replaces its earlier self."""
        if not (rows and self._folder.path):
            return
        left_out: Mapping[str, int] = {}
        try:
            if self._file is None or self._lines >= _MOST_LINES:
                self.close()
                self._file = open(os.path.join(self._folder.path, FILE), "wb", buffering=0)  # noqa: SIM115
                rows, left_out, self._lines = self._table.rows, self._table.left_out, 0
            self._lines += 1
            self._file.write(
                json.dumps({"steps": rows, "steps_left_out": left_out}).encode() + b"\n"
            )
        except OSError as error:
            self._folder.on_error(f"{self._folder.path}: {error.strerror}")

    def close(self) -> None:
        """The file stays."""
        if self._file:
            self._file.close()
            self._file = None


def read(folder: RunFolder) -> StepTable:
    """A line that a KILL or a full disk tore only costs its rows."""
    table, rows = StepTable(), {}
    with contextlib.suppress(OSError), open(os.path.join(folder.path or "", FILE), "rb") as file:
        for text in file:
            with contextlib.suppress(ValueError, Malformed):
                line = validate(json.loads(text), _Line)
                rows.update({(row["name"], row["started"]): row for row in line["steps"]})
                table.left_out.update(line["steps_left_out"])
    table.add(rows.values(), {})
    return table
