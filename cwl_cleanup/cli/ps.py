"""Show each run on this node as a tree: steps, then processes, containers and batch jobs.

An orphaned run has lost its runner; `cwl-cleanup reap` ends what it left. A stopped run's runner is
suspended, as by Ctrl-Z. CPU is the time used so far by the processes that are running now.
"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator

from ..core.text import size
from ..resources.kinds import KINDS
from ..system.registry_access import open_registry
from . import output
from .output import Line, Span
from .snapshot import RunRow, StepRow, Usage, snapshot

EXAMPLES = """examples:
  cwl-cleanup ps
  cwl-cleanup ps --json | jq -r '.runs[] | select(.state == "orphaned") | .id'
"""

_STYLES = {
    "live": "green",
    "stopped": "yellow",
    "cancelling": "yellow",
    "orphaned": "bold red",
    "foreign": "dim",
}
_LONGEST_COMMAND = 200

Node = tuple[list[Span], Usage | None, list["Node"]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    problems = output.Problems()
    runs = snapshot(list(open_registry(problems).runs()))
    if args.json:
        output.show_json({"runs": runs, "skipped": list(problems.seen)})
    else:
        output.show(draw(runs) if runs else [["No runs."]])
    return 0


def draw(runs: list[RunRow], every_kind: bool = False) -> list[Line]:
    """A tree for each run, with a Toil leader's jobs below it."""
    ids = {run["id"] for run in runs}
    jobs: dict[str, list[RunRow]] = {}
    for run in runs:
        jobs.setdefault((run["leader"] or "") if run["leader"] in ids else "", []).append(run)
    lines: list[Line] = [[(f"{'AGE':>7} {'CPU':>7} {'MEMORY':>7}  RUN", "bold")]]
    for run in jobs.get("", ()):
        lines += _lines(_run(run, jobs, every_kind))
    return lines


def _run(run: RunRow, jobs: dict[str, list[RunRow]], every_kind: bool) -> Node:
    where = (
        f"on {run['host']}, or another boot or pid namespace" if run["state"] == "foreign" else ""
    )
    label = [
        (run["id"], "cyan"),
        (f" {run['name']} ", "bold"),
        (run["state"], _STYLES[run["state"]]),
        (f" ({where or 'pid ' + str(run['pid'])})", "dim"),
    ]
    below = [
        *map(_step, run["steps"]),
        *(_run(job, {}, every_kind) for job in jobs.get(run["id"], ())),
    ]
    for resource in run["resources"]:
        kind = KINDS.get(resource["kind"])
        if every_kind or kind is None or kind.is_shown_by_ps:
            below.append(([(resource["description"], "")], None, []))
    return label, run, below


def _step(step: StepRow) -> Node:
    nodes: dict[int, Node] = {}
    below: list[Node] = []
    width = shutil.get_terminal_size().columns - 45 if output.is_terminal() else _LONGEST_COMMAND
    for process in step["processes"]:
        command = " ".join(" ".join(process["command"]).split()) or process["name"]
        if step["role"] == "evaluator":
            command = command.partition(" --eval ")[0]  # the rest is our own script
        if len(command) > max(width, 20):
            command = command[: max(width, 20) - 3] + "..."
        node = nodes[process["pid"]] = ([(f"{process['pid']} ", "dim"), (command, "")], process, [])
        (nodes[process["parent"]][2] if process["parent"] in nodes else below).append(node)
    for container in step["containers"]:
        engine = os.path.basename(container["engine"])
        below.append(([(f"{engine} container {container['name']}", "magenta")], None, []))
    below += (([(held["description"], "magenta")], None, []) for held in step["resources"])
    return (
        [("step " if step["role"] == "tool" else f"{step['role']} ", "dim"), (step["name"], "")],
        step,
        below,
    )


def _lines(root: Node) -> Iterator[Line]:
    """Not recursive: a runaway tool can nest its processes deeper than Python's stack."""
    tee, elbow, bar = ("├─ ", "└─ ", "│  ") if output.can_draw() else ("|- ", "`- ", "|  ")
    pending = [(root, "", "")]
    while pending:
        (label, figures, below), branch, trunk = pending.pop()
        cells = ["", "", ""]
        if figures:
            times = map(output.duration, (figures["age"], figures["cpu"]))
            cells = [*times, size(figures["memory"])]
        yield [" ".join(f"{cell:>7}" for cell in cells) + "  ", (branch, "dim"), *label]
        pending += ((last, trunk + elbow, trunk + "   ") for last in below[-1:])
        pending += ((other, trunk + tee, trunk + bar) for other in reversed(below[:-1]))
