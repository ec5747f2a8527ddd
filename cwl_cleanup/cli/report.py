"""Show how a run ended: what failed, was cancelled, kept or unconfirmed; then its timelines.

With no RUN, the run that ended last. Exits 3 if anything could not be confirmed gone.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter, defaultdict

from ..core import verdict
from ..core.cause import signal_name
from ..core.errors import CleanupError
from ..core.records import ReportRecord, StepRow
from ..core.text import counted, listed, size
from ..system.registry import Registry
from ..system.registry_access import open_registry
from . import UNCONFIRMED_STATUS, lookup, output, timeline
from .output import Line

EXAMPLES = """examples:
  cwl-cleanup report
  cwl-cleanup report workflow.cwl
  cwl-cleanup report 3f9a --json
"""

_MOST_FAILURES = 5
_KILL = 9


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help=lookup.HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    data = _find(open_registry(output.Problems()), args.run)
    if args.json:
        output.show_json(data)
    else:
        output.show(_draw(data))
    return UNCONFIRMED_STATUS if verdict.unconfirmed(data) else 0


def _find(registry: Registry, wanted: str | None) -> ReportRecord:
    """Of runs that had one name, or ran in one place, the latest."""
    found: dict[str, ReportRecord] = {}
    for data in registry.reports():
        run = data["run"]
        if not wanted or lookup.matches([run], wanted):
            if not run["leader"] and wanted in (None, "", run["id"], run["name"]):
                return data
            found.setdefault(run["id"], data)
    runs = [data["run"] for data in found.values()]
    runs = lookup.matches(runs, wanted) if wanted else runs
    # A Toil job's report is shown only if this node has none of a whole run.
    runs = [run for run in runs if not run["leader"] or run["id"] == wanted] or runs[:1]
    if runs and wanted:
        runs = [lookup.only_one(lookup.one_of_each_meaning(runs, wanted), wanted, "so give more")]
    if runs:
        return found[runs[0]["id"]]
    if wanted and lookup.matches([run for run, _ in registry.runs()], wanted):
        raise CleanupError(f"{wanted!r} has no report yet; `cwl-cleanup ps` shows its state")
    raise CleanupError(f"no report matches {wanted!r}" if wanted else "no run has ended yet")


def _draw(data: ReportRecord) -> list[Line]:
    run, steps = data["run"], data.get("steps", [])
    where = f" by {run['user']}" if run.get("user") else ""
    where += f" in {run['directory']}" if run.get("directory") else ""
    failed = [step for step in steps if step["state"] == "failed"]
    lines: list[Line] = [
        [(run["id"], "cyan"), (f" {run['name']}", "bold"), f" on {run['host']}{where}"],
        _ending(data),
        *([(_failure(step, run["host"]), "red")] for step in failed[:_MOST_FAILURES]),
    ]
    if len(failed) > _MOST_FAILURES:
        lines.append([f"and {counted(len(failed) - _MOST_FAILURES, 'more step')} failed"])
    if cancelled := [step["name"] for step in steps if step["state"] == "cancelled"]:
        number = len(cancelled) + data.get("steps_left_out", {}).get("cancelled", 0)
        lines.append([f"Cancelled {counted(number, 'step')}: {listed(cancelled)}"])
    by_host: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in data["acknowledgements"]:
        by_host[job["host"] or "in the queue"][job["state"]] += 1
    for host, states in sorted(by_host.items()):
        lines.append([f"Jobs, {host}: " + ", ".join(f"{n} {state}" for state, n in states.items())])
    lines += (
        [f"Spared {s['kind']} {s['name']} on {s['host']}: {s['why']}"] for s in data["spared"]
    )
    lines += output.kept_lines(data)
    doubts = list(map(output.doubt, verdict.unconfirmed(data)))
    lines += doubts or [[("Nothing is unconfirmed.", "green")]]
    return [*lines, *timeline.steps(data), *timeline.resources(data)]


def _ending(data: ReportRecord) -> Line:
    cause, status = data["cause"], data.get("exit_status")
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(cause["at"]))
    rest = f" {when}, after {output.duration(cause['at'] - data['run']['started'])}"
    rest += "" if status is None else f", with exit status {status}"
    rest += "" if cause["kind"] == "finished" and status is not None else f": {cause['detail']}"
    if cause["kind"] in ("runner-died", "warden-died"):
        return [("Died", "bold red"), rest]
    if cause["kind"] not in ("finished", "exception", "fail-fast"):
        return [("Cancelled", "bold yellow"), rest]
    if status == 0:
        return [("Succeeded", "bold green"), rest]
    # Without its status, a failed step does not tell how the run went: it may have been retried.
    has_failed = status or cause["kind"] != "finished"
    return [("Failed", "bold red") if has_failed else ("Ended", "bold"), rest]


def _failure(step: StepRow, here: str) -> str:
    how = step["detail"] or f"exit status {step['exit_status']}"
    is_kill = not step["detail"] and _KILL in (step["signal"], (step["exit_status"] or 0) - 128)
    if step["signal"] and not step["detail"]:
        how = f"killed by {signal_name(step['signal'])}, which cwl-cleanup did not send"
    elif is_kill:
        how += ", as after a SIGKILL, which cwl-cleanup did not send"
    if is_kill:
        peak = step["peak_memory"]
        how += "; out of memory?" + ("" if peak is None else f" Its peak was {size(peak)}")
    return (
        f"Step {step['name']}{'' if step['host'] == here else ' on ' + step['host']} failed: {how}"
    )
