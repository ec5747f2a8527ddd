"""Show your runs on every host. One on this node is a tree of steps, processes and containers.

An orphaned run has lost its runner; `cwl-cleanup reap` ends what it left. A stopped run's runner is
suspended, as by Ctrl-Z. CPU is the time used so far by the processes that are running now.
A lost run's job or host has gone, and it never reported its end.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator

from ..core.text import counted, size
from ..resources.kinds import KINDS
from ..system.reactor import Reactor
from . import output
from .output import Line, Span
from .snapshot import BatchJobRow, RunRow, StepRow, Usage, on_every_host
from .view import View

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
    "lost": "bold red",
}
_LONGEST_COMMAND = 200

Node = tuple[list[Span], Usage | None, list["Node"]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    problems = output.Problems()
    runs = on_every_host(View(Reactor(), problems))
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
    label = [
        (run["id"], "cyan"),
        (f" {output.shortened(run['name'], output.width() - 52)} ", "bold"),
        (run["state"], _STYLES[run["state"]]),
    ]
    is_here = run["silent_for"] is None
    below: list[Node] = [([(_whereabouts(run), "dim")], None, [])] if not run["leader"] else []
    below += (_step(step, is_here) for step in run["steps"])
    below += (_run(job, {}, every_kind) for job in jobs.get(run["id"], ()))
    below += (([(_batch_job(job), "")], None, []) for job in run["batch_jobs"])
    for resource in run["resources"]:
        kind = KINDS.get(resource["kind"])
        is_shown = every_kind or kind is None or kind.is_shown_by_ps
        if is_shown and not (resource["kind"] == "batch-job" and run["batch_jobs"]):
            below.append(([(resource["description"], "")], None, []))
    return label, run, below


def _whereabouts(run: RunRow) -> str:
    parts = [f"on {run['host']}", f"job {job['id']}" if (job := run.get("job")) else ""]
    if run["state"] == "foreign":
        parts.append("or in another boot or pid namespace")
    elif run["state"] == "lost":
        parts.append(f"last seen {output.duration(run['silent_for'] or 0)} ago")
    elif not job:
        parts.append(f"pid {run['pid']}")
    return ", ".join([*filter(None, parts), f"{counted(run['finished_steps'], 'step')} finished"])


def _batch_job(job: BatchJobRow) -> str:
    """The step comes last, since its name may be long. Toil adds a UUID to an unnamed tool's."""
    name = f"{job['scheduler']} job {job['id'] or '(being submitted)'}"
    where = " ".join(filter(None, [name, job["state"], job["node"] and f"on {job['node']}"]))
    return f"{where}: {job['step'].partition('._:')[0]}" if job["step"] else where


def _step(step: StepRow, is_here: bool) -> Node:
    nodes: dict[int, Node] = {}
    below: list[Node] = []
    for process in step["processes"]:
        command = " ".join(" ".join(process["command"]).split()) or process["name"]
        if step["role"] == "evaluator":
            command = command.partition(" --eval ")[0]  # the rest is our own script
        if len(command) > _LONGEST_COMMAND:
            command = command[: _LONGEST_COMMAND - 3] + "..."
        node = nodes[process["pid"]] = ([(f"{process['pid']} ", "dim"), (command, "")], process, [])
        (nodes[process["parent"]][2] if process["parent"] in nodes else below).append(node)
    for container in step["containers"]:
        engine = os.path.basename(container["engine"])
        below.append(([(f"{engine} container {container['name']}", "magenta")], None, []))
    below += (([(held["description"], "magenta")], None, []) for held in step["resources"])
    return (
        [("step " if step["role"] == "tool" else f"{step['role']} ", "dim"), (step["name"], "")],
        step if is_here else None,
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
            if figures.get("silent_for") is not None:  # Only its own host can tell.
                cells[1:] = "-", "-"
        line: Line = [" ".join(f"{cell:>7}" for cell in cells) + "  ", (branch, "dim"), *label]
        yield line if output.fits([line]) else output.cut(line)
        pending += ((last, trunk + elbow, trunk + "   ") for last in below[-1:])
        pending += ((other, trunk + tee, trunk + bar) for other in reversed(below[:-1]))
