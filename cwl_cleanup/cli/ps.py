"""Show each run on this node as a tree: steps, then processes, containers and batch jobs.

An orphaned run has lost its runner; `cwl-cleanup reap` ends what it left. CPU is the time used so
far by the processes that are running now.
"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator

from ..core.validation import Json
from ..system import registry_access as store
from . import output
from .output import Line, Span
from .snapshot import survey

EXAMPLES = """examples:
  cwl-cleanup ps
  cwl-cleanup ps --json | jq -r '.runs[] | select(.state == "orphaned") | .id'
"""

_STYLES = {"live": "green", "cancelling": "yellow", "orphaned": "bold red", "foreign": "dim"}
_LONGEST_COMMAND = 200

Node = tuple[list[Span], Json | None, list["Node"]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    problems = output.Problems()
    runs = survey(store.open_registry(problems))
    if args.json:
        output.show_json({"runs": runs, "skipped": list(problems.seen)})
    else:
        output.show(draw(runs) if runs else [["No runs."]])
    return 0


def draw(runs: list[Json]) -> list[Line]:
    ids = {run["id"] for run in runs}
    jobs: dict[str, list[Json]] = {}
    for run in runs:
        jobs.setdefault(run["leader"] if run["leader"] in ids else "", []).append(run)
    lines: list[Line] = [[(f"{'AGE':>7} {'CPU':>7} {'MEMORY':>7}  RUN", "bold")]]
    for run in jobs.get("", ()):
        lines += _lines(_run(run, jobs))
    return lines


def _run(run: Json, jobs: dict[str, list[Json]]) -> Node:
    where = (
        f"on {run['host']}, or another boot or pid namespace" if run["state"] == "foreign" else ""
    )
    label = [
        (run["id"], "cyan"),
        (f" {run['name']} ", "bold"),
        (run["state"], _STYLES[run["state"]]),
        (f" ({where or 'pid ' + str(run['pid'])})", "dim"),
    ]
    below = [*map(_step, run["steps"]), *(_run(job, {}) for job in jobs.get(run["id"], ()))]
    for job in run["batch_jobs"]:
        below.append(
            ([(f"{job['scheduler']} job {job['id'] or '(being submitted)'}", "")], None, [])
        )
    return label, run, below


def _step(step: Json) -> Node:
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
            cells = [*times, output.size(figures["memory"])]
        yield [" ".join(f"{cell:>7}" for cell in cells) + "  ", (branch, "dim"), *label]
        pending += ((last, trunk + elbow, trunk + "   ") for last in below[-1:])
        pending += ((other, trunk + tee, trunk + bar) for other in reversed(below[:-1]))
