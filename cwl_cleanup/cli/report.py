"""Show how a run ended: what failed, was cancelled, kept or unconfirmed; then its timelines.

With no RUN, the run that ended last. Exits 3 if anything could not be confirmed gone.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter, defaultdict

from ..core import verdict
from ..core.cause import FOUND_DEAD, signal_name
from ..core.errors import CleanupError
from ..core.records import ReportRecord, RunHeading, StepRow
from ..core.report import describe_spared, what_is_left
from ..core.text import counted, listed, size
from ..system.reactor import Reactor
from ..system.registry_access import run_state
from . import UNCONFIRMED_STATUS, endings, lookup, output, queue, timeline
from .output import Line
from .view import Summary, View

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
    data = _with_schedulers_reason(_find(View(Reactor(), output.Problems()), args.run))
    if args.json:
        output.show_json(data)
    else:
        output.show(_draw(data))
    return UNCONFIRMED_STATUS if verdict.unconfirmed(data) else 0


def _find(view: View, wanted: str | None) -> ReportRecord:
    """Of runs that had one name, or ran in one place, the latest."""
    lost = {data["run"]["id"]: data for data in view.lost_reports()}
    found: dict[str, Summary] = {}
    for summary in view.summaries():
        run = summary["run"]
        if not wanted or lookup.matches([run], wanted):
            found[run["id"]] = summary
            if not run["leader"] and wanted in (None, "", run["id"], run["name"]):
                break
    runs = [data["run"] for data in found.values()] + [data["run"] for data in lost.values()]
    runs.sort(key=lambda run: run["ended"], reverse=True)
    runs = lookup.matches(runs, wanted) if wanted else runs
    # A Toil job's report is shown only if there is none of a whole run.
    runs = [run for run in runs if not run["leader"] or run["id"] == wanted] or runs[:1]
    if runs and wanted:
        runs = [lookup.only_one(lookup.one_of_each_meaning(runs, wanted), wanted, "so give more")]
    if runs and (data := lost.get(runs[0]["id"]) or view.whole(found[runs[0]["id"]])):
        return data
    local = [run for run, _ in view.registry.runs()]
    unended: list[RunHeading] = [*local, *(each.run for each in view.elsewhere)]
    if unended := lookup.matches(unended, wanted) if wanted else unended:
        is_dead = any(run in unended and run_state(run, view.here) == "orphaned" for run in local)
        advice = (
            "it has died, and `cwl-cleanup reap` writes one" if is_dead else "see `cwl-cleanup ps`"
        )
        raise CleanupError(f"{wanted or unended[-1]['name']!r} has no report yet; {advice}")
    raise CleanupError(f"no report matches {wanted!r}" if wanted else "no run has ended yet")


def _with_schedulers_reason(data: ReportRecord) -> ReportRecord:
    """The run itself never hears whether it was its time limit, its memory or `scancel`."""
    job, cause = data["run"].get("job"), data["cause"]
    if job and cause["kind"] in ("lost", "runner-died", "signal"):
        for state in queue.states([job]).values():
            if state.has_ended and state.word:
                cause["detail"] += f"; its job {job['id']} ended as {state.word}"
    return data


def _draw(data: ReportRecord) -> list[Line]:
    run, steps = data["run"], data.get("steps", [])
    where = f" by {run['user']}" if run.get("user") else ""
    where = f", job {own['id']},{where}" if (own := run.get("job")) else where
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
    lines += ([f"Spared {describe_spared(spared)}"] for spared in data["spared"])
    lines += output.kept_lines(data, most=len(data["kept"]))
    doubts = list(map(output.doubt, verdict.unconfirmed(data)))
    lines += doubts or [[(f"{what_is_left(data).capitalize()}.", "green")]]
    return [*lines, *timeline.steps(data), *timeline.resources(data)]


def _ending(data: ReportRecord) -> Line:
    cause, status = data["cause"], data.get("exit_status")
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(cause["at"]))
    when = f"and last seen alive {when}" if _is_last_seen(data) else when
    rest = f" {when}, after {output.duration(cause['at'] - data['run']['started'])}"
    rest += "" if status is None else f", with exit status {status}"
    rest += "" if cause["kind"] == "finished" and status is not None else f": {cause['detail']}"
    word = endings.word(cause, status)
    return [(word.capitalize(), endings.STYLES[word]), rest]


def _is_last_seen(data: ReportRecord) -> bool:
    return data["cause"]["kind"] == "lost" or data["cause"]["detail"].startswith(FOUND_DEAD.detail)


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
