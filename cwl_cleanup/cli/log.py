"""List past runs on every host, newest first.

At a terminal it shows the latest thirty. Piped, or with --json, it lists them all.
"""

from __future__ import annotations

import argparse
import gc
import time
from typing import TypedDict

from ..core.records import JobId, ReportRecord
from ..core.text import counted, size
from ..system.reactor import Reactor
from . import endings, lookup, output
from .output import Line, Span
from .view import Summary, View

EXAMPLES = """examples:
  cwl-cleanup log
  cwl-cleanup log align.cwl
  cwl-cleanup log --json | jq -r '.runs[] | select(.state == "failed") | .id'
"""

_MOST_AT_A_TERMINAL = 30
_HEADS = ("ID", "NAME", "STARTED", "TOOK", "ENDED", "KEPT", "HOST", "DIRECTORY")


class Row(TypedDict):
    """One run. `kept_bytes` counts what `prune` could still free, as it was measured."""

    id: str
    name: str
    started: float
    seconds: float
    state: str
    exit_status: int | None
    unconfirmed: int
    host: str
    job: JobId | None
    directory: str | None
    kept_bytes: int


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help=lookup.HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    gc.disable()  # Nothing here is garbage, and looking for some among 10,000 runs is slow.
    problems = output.Problems()
    view = View(Reactor(), problems)
    reports = [
        data for data in (*view.summaries(), *view.lost_reports()) if not data["run"]["leader"]
    ]
    if args.run:
        ids = {run["id"] for run in lookup.matches([data["run"] for data in reports], args.run)}
        reports = [data for data in reports if data["run"]["id"] in ids]
    rows = sorted(map(_row, reports), key=lambda row: row["started"], reverse=True)
    if args.json:
        output.show_json({"runs": rows, "skipped": list(problems.seen)})
    else:
        output.show(_draw(rows) if rows else [["No such run." if args.run else "No past runs."]])
    return 0


def _row(data: Summary | ReportRecord) -> Row:
    run, kept = data["run"], data.get("kept_outputs", ())
    return {
        "id": run["id"],
        "name": run["name"],
        "started": run["started"],
        "seconds": max(0, data["cause"]["at"] - run["started"]),
        "state": endings.word(data["cause"], data.get("exit_status")),
        "exit_status": data.get("exit_status"),
        "unconfirmed": len(data["unconfirmed"]),
        "host": run["host"],
        "job": run.get("job"),
        "directory": run.get("directory"),
        "kept_bytes": sum(entry["bytes"] or 0 for entry in kept if not entry["in_cache"]),
    }


def _draw(rows: list[Row]) -> list[Line]:
    shown = rows[:_MOST_AT_A_TERMINAL] if output.is_terminal() else rows
    cells = [[(text, "bold") for text in _HEADS], *map(_cells, shown)]
    lines = output.table(cells, right=(3, 5))
    if not output.fits(lines):  # Where it ran then goes on a line of its own.
        for row in cells:
            row[1] = output.shortened(row[1][0], 18), row[1][1]
        places = (f"  {row[-2][0]}  {row[-1][0]}" for row in cells)
        firsts = output.table([row[:-2] for row in cells], right=(3, 5))
        seconds: list[Line] = [[(output.shortened(text, output.width()), "dim")] for text in places]
        lines = [line for pair in zip(firsts, seconds, strict=True) for line in pair]
    if more := len(rows) - len(shown):
        lines.append([f"and {counted(more, 'earlier run')}; `cwl-cleanup log | less` has them all"])
    return lines


def _cells(row: Row) -> list[Span]:
    is_in_doubt = row["unconfirmed"] and row["state"] != "lost"
    return [
        (row["id"], "cyan"),
        (row["name"], "bold"),
        (time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"])), ""),
        (output.duration(row["seconds"]), ""),
        ("UNCONFIRMED", "bold red")
        if is_in_doubt
        else (row["state"], endings.STYLES[row["state"]]),
        (size(row["kept_bytes"]) if row["kept_bytes"] else "-", ""),
        (row["host"] + (f" job {row['job']['id']}" if row["job"] else ""), ""),
        (row["directory"] or "", ""),
    ]
