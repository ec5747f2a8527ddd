"""Show how a run ended: the cause, what was sent to what and when, and what is unconfirmed.

With no RUN, the run that ended last. Exits 3 if anything could not be confirmed gone.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter, defaultdict

from ..core import verdict
from ..core.errors import CleanupError
from ..core.records import ReportRecord
from ..core.registry import Registry
from ..system.registry_access import open_registry
from . import UNCONFIRMED_STATUS, lookup, output
from .output import Line, Span

EXAMPLES = """examples:
  cwl-cleanup report
  cwl-cleanup report workflow.cwl
  cwl-cleanup report 3f9a --json
"""

_WIDTH = 30
_MOST_ROWS = 60
_ENDINGS: dict[str | None, Span] = {
    "itself": ("left by itself", "green"),
    "notify": ("left on notify", "green"),
    "kill": ("killed", "yellow"),
    "removal": ("removed", "yellow"),
    "cancel": ("cancelled", "yellow"),
    "command": ("succeeded", "green"),
    None: ("UNCONFIRMED", "bold red"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", nargs="?", help="an id, the start of one, a name or a job store"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    data = _find(open_registry(output.Problems()), args.run)
    if args.json:
        output.show_json(data)
    else:
        output.show(_draw(data))
    return UNCONFIRMED_STATUS if verdict.unconfirmed(data) else 0


def _find(registry: Registry, wanted: str | None) -> ReportRecord:
    by_prefix: dict[str, ReportRecord] = {}
    a_job = None
    for data in registry.reports():
        run = data["run"]
        if wanted and not lookup.matches([run], wanted):
            continue
        if wanted and run["id"].startswith(wanted) and run["name"] != wanted:
            by_prefix.setdefault(run["id"], data)
        elif run["leader"]:
            a_job = a_job or data  # only if this node has no report of a whole run
        else:
            return data  # of a name, the latest
    if by_prefix:
        runs = [data["run"] for data in by_prefix.values()]
        return by_prefix[lookup.only_one(runs, wanted or "", "so give more of the id")["id"]]
    if a_job:
        return a_job
    if wanted and lookup.matches([run for run, _ in registry.runs()], wanted):
        raise CleanupError(f"{wanted!r} has no report yet; `cwl-cleanup ps` shows its state")
    raise CleanupError(f"no report matches {wanted!r}" if wanted else "no run has ended yet")


def _draw(data: ReportRecord) -> list[Line]:
    run, cause = data["run"], data["cause"]
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(cause["at"]))
    ran = output.duration(cause["at"] - run["started"])
    lines: list[Line] = [
        [(run["id"], "cyan"), (f" {run['name']}", "bold"), f" on {run['host']}"],
        [f"Ended {when}, after {ran}: {cause['detail']}"],
    ]
    if data["resources"]:
        lines += [[""], *_timeline(data), [""]]
    by_host: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in data["acknowledgements"]:
        by_host[job["host"] or "in the queue"][job["state"]] += 1
    for host, states in sorted(by_host.items()):
        lines.append([f"Jobs, {host}: " + ", ".join(f"{n} {state}" for state, n in states.items())])
    lines += (
        [f"Spared {s['kind']} {s['name']} on {s['host']}: {s['why']}"] for s in data["spared"]
    )
    lines += output.kept_lines(data, most=len(data["kept"]))
    doubts = list(map(output.doubt, verdict.unconfirmed(data)))
    return [*lines, *(doubts or [[("Nothing is unconfirmed.", "green")]])]


def _timeline(data: ReportRecord) -> list[Line]:
    zero = data["cause"]["at"]
    times = [event["at"] for outcome in data["resources"] for event in outcome["events"]]
    span = max(max(times, default=zero) - zero, 0.01)
    scale = "0s".ljust(_WIDTH - 8) + f"{span:.2f}s".rjust(8)
    rows: list[list[Span]] = [
        [(text, "bold") for text in ("RESOURCE", "STEP", scale, "END", "SENT")]
    ]
    for outcome in data["resources"][-_MOST_ROWS:]:
        ended_by = outcome["ended_by"] if verdict.is_gone(outcome) else None
        word, style = _ENDINGS.get(ended_by, (ended_by or "", ""))
        sent = ", ".join(f"{e['action']} at {e['at'] - zero:+.2f}s" for e in outcome["events"][:-1])
        name = f"{outcome['kind']} {outcome['name']}"
        name = name if len(name) <= 44 else f"{name[:24]}...{name[-17:]}"
        bar = _bar([(event["at"] - zero) / span for event in outcome["events"]])
        rows.append(
            [(name, ""), (outcome["step"] or "", ""), (bar, style), (word, style), (sent, "dim")]
        )
    more = len(data["resources"]) - _MOST_ROWS
    return [
        *output.table(rows),
        *([[f"and {more} earlier; --json has them all"]] if more > 0 else []),
    ]


def _bar(fractions: list[float]) -> str:
    """A dot for each thing sent, and a stroke where it ended. Earlier events fall off the left."""
    line, dot, stop = "─●┤" if output.can_draw() else "-o|"
    places = [round(fraction * (_WIDTH - 1)) for fraction in fractions if fraction >= 0]
    if not places:
        return "(earlier)" if fractions else ""
    cells = [" "] * places[0] + [line] * (places[-1] - places[0]) + [stop]
    for place in places[:-1]:
        cells[min(place, len(cells) - 1)] = dot
    return "".join(cells)
