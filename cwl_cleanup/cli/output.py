"""The commands' printing. Names come from workflows and tools, so they are never markup."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

from ..core import kept
from ..core.records import Outcome, ReportRecord, RunHeading
from ..core.report import describe, kept_outputs
from ..core.text import printable

JSON_VERSION = 1

Span = tuple[str, str]
"""A text and its style."""
Line = Sequence[Span | str]


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def width() -> int:
    """The columns that a table may take. Piped output is as narrow as a terminal's default."""
    return max(60, shutil.get_terminal_size().columns)


def fits(lines: Iterable[Line]) -> bool:
    """Whether no line would wrap. What is piped never does."""
    return not is_terminal() or max(len(_plain(line)) for line in lines) <= width()


def _plain(line: Line) -> str:
    return "".join([span if isinstance(span, str) else span[0] for span in line])


def cut(line: Line) -> Line:
    """As much of the line as fits, and then three dots."""
    room, spans = width() - 3, []
    for text, style in ((span, "") if isinstance(span, str) else span for span in line):
        spans.append((text[:room], style))
        room -= len(spans[-1][0])
    return [*spans, "..."]


def shortened(text: str, most: int) -> str:
    """Without its middle, if it is longer than that."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-(most // 2 - 3) :]}"


def show(lines: Iterable[Line]) -> None:
    """Print the lines: in colour at a terminal, and otherwise plain."""
    if is_terminal() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        console = Console()
        for line in lines:
            spans = ((span, "") if isinstance(span, str) else span for span in line)
            safe = ((printable(text), style) for text, style in spans)
            console.print(Text.assemble(*safe), soft_wrap=True)
    else:
        text = "".join(printable(_plain(line)).rstrip() + "\n" for line in lines)
        encoding = sys.stdout.encoding or "ascii"
        sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def show_json(data: Mapping[str, object]) -> None:
    print(json.dumps({"version": JSON_VERSION, **data}, indent=2 if is_terminal() else None))


def summary(run: RunHeading, text: str) -> Line:
    """A run's id and name, and what there is to say of it."""
    return [(run["id"], "cyan"), (f" {run['name']}", "bold"), f": {text}"]


def kept_lines(report: ReportRecord, most: int = 3) -> list[Line]:
    """What the run kept, and how to resume it."""
    lines = kept.details(report, kept_outputs(report), most)
    return [[line[0].upper() + line[1:]] for line in lines]


def doubt(outcome: Outcome) -> Line:
    """The line for a resource that is not proved gone."""
    return [(f"UNCONFIRMED: {describe(outcome)}", "bold red")]


def table(rows: Sequence[Sequence[Span]], right: Iterable[int] = ()) -> list[Line]:
    """Pads every column but the last."""
    cells = [[(printable(text), style) for text, style in row] for row in rows]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    widths[-1], right = 0, set(right)
    return [
        [
            ((text.rjust if i in right else text.ljust)(widths[i]) + "  " * bool(widths[i]), style)
            for i, (text, style) in enumerate(row)
        ]
        for row in cells
    ]


class Problems:
    """Registry entries that were skipped. Each is said once, on stderr."""

    def __init__(self) -> None:
        self.seen: dict[str, None] = {}

    def __call__(self, problem: str) -> None:
        if problem not in self.seen:
            self.seen[problem] = None
            print(f"cwl-cleanup: skipped {printable(problem)}", file=sys.stderr)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if not hours:
        return f"{minutes}m{int(seconds % 60):02d}s"
    return f"{hours}h{minutes % 60:02d}m" if hours < 24 else f"{hours // 24}d{hours % 24:02d}h"


def can_draw() -> bool:
    """Whether stdout can carry box-drawing characters."""
    return (sys.stdout.encoding or "").lower().startswith("utf")
