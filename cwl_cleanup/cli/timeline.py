"""In `report`: the timelines of a run's steps, and of its teardown."""

from __future__ import annotations

import heapq
import math
from collections import Counter

from ..core import verdict
from ..core.records import ReportRecord, StepRow
from ..core.text import counted, size
from . import output
from .output import Line, Span

_WIDTH = 20
_OF_EACH_SORT = 5
_MOST_RESOURCES = 15
_STYLES = {"succeeded": "green", "failed": "bold red", "cancelled": "yellow"}
_ENDINGS: dict[str | None, Span] = {
    "itself": ("left by itself", "green"),
    "notify": ("left on notify", "green"),
    "kill": ("killed", "yellow"),
    "removal": ("removed", "yellow"),
    "cancel": ("cancelled", "yellow"),
    "command": ("succeeded", "green"),
    None: ("UNCONFIRMED", "bold red"),
}


def steps(data: ReportRecord) -> list[Line]:
    """A row for each of a few steps. Of many: how many ran at once, and the ones that stand out."""
    every, left_out = data.get("steps", []), Counter(data.get("steps_left_out", {}))
    if not every:
        return []
    zero = data["run"]["started"]
    span = max(0.01, *(step["started"] + step["seconds"] - zero for step in every))
    shown = every if len(every) <= 3 * _OF_EACH_SORT else _notable(every)
    heads = ("STEP", _scale(output.duration(span)), "TIME", "CPU", "MEMORY", "END")
    rows: list[list[Span]] = [[(text, "bold") for text in heads]]
    if len(shown) < len(every):
        load, most = _load(every, zero, span)
        texts = (f"(all {len(every):,})", load, "", "", "", f"{most} at once")
        rows.append([(text, "dim") for text in texts])
    for step in sorted(shown, key=lambda step: step["started"]):
        first = min(max(0, int((step["started"] - zero) / span * _WIDTH)), _WIDTH - 1)
        length = min(max(1, round(step["seconds"] / span * _WIDTH)), _WIDTH - first)
        style = _STYLES.get(step["state"], "")
        rows.append(
            [
                (output.shortened(step["name"], output.width() - 60), ""),
                (" " * first + ("━" if output.can_draw() else "=") * length, style),
                (output.duration(step["seconds"]), ""),
                ("-" if step["cpu"] is None else output.duration(step["cpu"]), ""),
                ("-" if step["peak_memory"] is None else size(step["peak_memory"]), ""),
                (step["state"], style),
            ]
        )
    lines = output.table(rows, right=(2, 3, 4))
    if len(shown) < len(every):
        lines.append(
            ["These are the first failures, the slowest and the largest; --json has more."]
        )
    if left_out:
        which = ", ".join(f"{number:,} {state}" for state, number in left_out.items())
        lines.append([f"The report leaves out {counted(left_out.total(), 'step')}: {which}."])
    return [[""], *lines]


def resources(data: ReportRecord) -> list[Line]:
    """What was sent to each resource, and when, counted from the run's end."""
    if not data["resources"]:
        return []
    zero = data.get("reaped", data["cause"]["at"])
    times = [event["at"] for outcome in data["resources"] for event in outcome["events"]]
    span = max(max(times, default=zero) - zero, 0.01)
    heads = ("RESOURCE", _scale(f"{span:.2f}s"), "END")
    rows: list[list[Span]] = [[(text, "bold") for text in heads]]
    notes: dict[int, str] = {}
    for outcome in data["resources"][-_MOST_RESOURCES:]:
        ended_by = outcome["ended_by"] if verdict.is_gone(outcome) else None
        word, style = _ENDINGS.get(ended_by, (ended_by or "", ""))
        step = f" of {outcome['step']}" if outcome["step"] else ""
        name = output.shortened(f"{outcome['kind']} {outcome['name']}{step}", output.width() - 40)
        bar = _events([(event["at"] - zero) / span for event in outcome["events"]])
        rows.append([(name, ""), (bar, style), (word, style)])
        if sent := [f"{e['action']} at {e['at'] - zero:+.2f}s" for e in outcome["events"][:-1]]:
            notes[len(rows) - 1] = output.shortened(f"  {', '.join(sent)}", output.width())
    lines: list[Line] = []
    for index, line in enumerate(output.table(rows)):
        lines += [line, [(notes[index], "dim")]] if index in notes else [line]
    if (more := len(data["resources"]) - _MOST_RESOURCES) > 0:
        lines.append([f"and {more} earlier; --json has them all"])
    return [[""], *lines]


def _notable(every: list[StepRow]) -> list[StepRow]:
    sorts = (
        [step for step in every if step["state"] == "failed"][:_OF_EACH_SORT],
        heapq.nlargest(_OF_EACH_SORT, every, key=lambda step: step["seconds"]),
        heapq.nlargest(_OF_EACH_SORT, every, key=lambda step: step["peak_memory"] or 0),
    )
    return list({id(step): step for sort in sorts for step in sort}.values())


def _load(every: list[StepRow], zero: float, span: float) -> tuple[str, int]:
    """A bar chart of how many steps ran at once, and the height of its highest bar."""
    changes = [(step["started"], 1) for step in every]
    changes += [(step["started"] + step["seconds"], -1) for step in every]
    peaks, running, column = [0] * _WIDTH, 0, 0
    for at, change in sorted(changes):
        while column < min(int((at - zero) / span * _WIDTH), _WIDTH - 1):
            column += 1
            peaks[column] = running
        running += change
        peaks[column] = max(peaks[column], running)
    levels, most = " ▁▂▃▄▅▆▇█" if output.can_draw() else " .:|#", max(1, *peaks)
    return "".join(levels[math.ceil(peak / most * (len(levels) - 1))] for peak in peaks), most


def _events(fractions: list[float]) -> str:
    """A dot for each thing sent, and a stroke where it ended. Earlier events fall off the left."""
    line, dot, stop = "─●┤" if output.can_draw() else "-o|"
    places = [round(fraction * (_WIDTH - 1)) for fraction in fractions if fraction >= 0]
    if not places:
        return "(earlier)" if fractions else ""
    cells = [" "] * places[0] + [line] * (places[-1] - places[0]) + [stop]
    for place in places[:-1]:
        cells[min(place, len(cells) - 1)] = dot
    return "".join(cells)


def _scale(end: str) -> str:
    return "0s".ljust(_WIDTH - 8) + end.rjust(8)
