"""What ended, how, and what could not be proved gone.

The warden or `reap` assembles a report. The runner and the commands read it.
"""

from __future__ import annotations

import copy
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from . import kept, verdict
from .cause import Cause
from .records import (
    Acknowledgement,
    FindingsRecord,
    KeptOutput,
    Outcome,
    ReportRecord,
    RunHeading,
    Spared,
    TimedCause,
    TornOutput,
)
from .step_table import StepTable
from .text import counted, listed, printable

VERSION = 1

_MOST_CONFIRMED = 20_000


class Findings:
    """The parts of a report, as they come in from steps, nodes and sweeps."""

    def __init__(self) -> None:
        self.resources: list[Outcome] = []
        self.spared: list[Spared] = []
        self.kept: list[KeptOutput] = []
        self.torn: list[TornOutput] = []
        self.steps = StepTable()

    def add(self, other: FindingsRecord) -> None:
        """Take in more findings. Old ones may be dropped, but never one that is unconfirmed."""
        # A service's scope may live for months, and must not grow without bound.
        if len(self.resources) + len(self.spared) > 2 * _MOST_CONFIRMED:
            old, new = self.resources[:-_MOST_CONFIRMED], self.resources[-_MOST_CONFIRMED:]
            self.resources = verdict.unproved(old) + new
            del self.spared[: -_MOST_CONFIRMED // 2]
        self.resources += other["resources"]
        self.spared += other["spared"]
        self.kept += kept_outputs(other)
        self.torn += other.get("torn_outputs", ())
        self.steps.add(other.get("steps", ()), other.get("steps_left_out", {}))

    def add_later_look(self, other: Findings) -> None:
        """The same for detached work, some of which a step's own teardown may have named."""
        ended = {(o["kind"], name) for o in other.resources for name in o["name"].split(", ")}
        named = {(spared["kind"], spared["name"]): spared for spared in other.spared}
        self.spared = [s for s in self.spared if (s["kind"], s["name"]) not in ended]
        for spared in self.spared:
            if later := named.pop((spared["kind"], spared["name"]), None):
                spared.update({**later, "why": spared["why"], "step": spared["step"]})
        self.resources += other.resources
        self.spared += named.values()

    def keep(self, directory: str, step: str, host: str) -> None:
        """Note the output directory of a step that was cut short. It may turn out to be empty."""
        self.kept.append(kept_output(directory, step, host, finished=False))

    def replace_kept(self, paths: Iterable[str], entries: list[KeptOutput]) -> None:
        """Drop the entries for these paths, and add the new ones."""
        dropped = {*paths, *(entry["path"] for entry in entries)}
        self.kept = [entry for entry in self.kept if entry["path"] not in dropped] + entries

    def to_record(self) -> FindingsRecord:
        """The form that is sent and stored. It shares this object's lists."""
        return {
            "resources": self.resources,
            "spared": self.spared,
            "kept": [entry["path"] for entry in self.kept],
            "kept_outputs": self.kept,
            "torn_outputs": self.torn,
            "steps": self.steps.rows,
            "steps_left_out": dict(self.steps.left_out),
        }


def kept_output(path: str, step: str | None, host: str | None, finished: bool) -> KeptOutput:
    """The entry for a directory that is neither measured yet, nor proved to be the run's own."""
    return {
        "path": path,
        "step": step,
        "host": host,
        "finished": finished,
        "bytes": None,
        "in_cache": False,
        "proof": None,
    }


def kept_outputs(findings: FindingsRecord) -> list[KeptOutput]:
    """What was kept. The first release stored only the paths, and only of cancelled steps."""
    if "kept_outputs" in findings:
        return findings["kept_outputs"]
    return [kept_output(path, None, None, finished=False) for path in findings["kept"]]


def assemble(
    run: RunHeading,
    cause: TimedCause,
    findings: Findings,
    acknowledgements: Sequence[Acknowledgement] = (),
    resume: str | None = None,
    exit_status: int | None = None,
) -> ReportRecord:
    """The report of a run that ends now."""
    report: ReportRecord = {
        "version": VERSION,
        "run": {**heading(run), "ended": time.time()},
        "cause": cause,
        "exit_status": exit_status,
        **findings.to_record(),  # type: ignore[typeddict-item]  # `reaped` may be absent.
        "kept_outputs": [kept.as_left_by(findings.torn, entry) for entry in findings.kept],
        "unconfirmed": [],
        "acknowledgements": list(acknowledgements),
        "resume": resume,
    }
    report["unconfirmed"] = verdict.unconfirmed(report)
    return report


def heading(run: RunHeading) -> RunHeading:
    """A copy without the other fields of whichever larger record this is."""
    return {
        "id": run["id"],
        "name": run["name"],
        "host": run["host"],
        "started": run["started"],
        "job_store": run["job_store"],
        "leader": run["leader"],
        "user": run.get("user"),
        "directory": run.get("directory"),
        "job": run.get("job"),
        "cache": run.get("cache"),
        "only_processes": run.get("only_processes", False),
    }


def describe(outcome: Outcome) -> str:
    """One resource, its place and its problem, safe to print."""
    step = f" of step {outcome['step']}" if outcome["step"] else ""
    detail = f": {outcome['detail']}" if outcome["detail"] else ""
    return printable(f"{outcome['kind']} {outcome['name']}{step} on {outcome['host']}{detail}")


def _in_a_list(spared: Spared) -> str:
    """A bare job id would read as a count."""
    return "job " * spared["name"].isdecimal() + spared["name"]


def what_is_left(report: ReportRecord) -> str:
    """The verdict on a run that has nothing unconfirmed."""
    if report["run"].get("only_processes"):
        which = "no other process" if report["spared"] else "no process"
        return f"{which} is left, but containers and batch jobs were not tracked"
    # Shared memory does not run, and any program of this user's can make some appear.
    may_run = any(not each["kind"].startswith("shared-memory") for each in report["spared"])
    return "nothing else is left" if may_run else "nothing is left running"


def describe_spared(spared: Spared) -> str:
    """One thing that was left, why, and how to end it if we know. Safe to print."""
    how = f"; to end it: {spared['command']}" if "command" in spared else ""
    return printable(f"{spared['kind']} {spared['name']} on {spared['host']}: {spared['why']}{how}")


def ways_to_end(report: ReportRecord, most: int = 10) -> list[str]:
    """A line for each of the first things that were left and that the user can end by a command."""
    lines = [f"left {describe_spared(s)}" for s in report["spared"] if "command" in s]
    rest = f"and {len(lines) - most} more; `cwl-cleanup report {report['run']['id']}` lists them"
    return lines[:most] + [rest] * (len(lines) > most)


class Report:
    """The account of one run. docs/internals/formats.md describes the dicts in it."""

    def __init__(self, data: ReportRecord) -> None:
        self._data = data

    @property
    def cause(self) -> Cause:
        """Why the run ended: `.kind`, `.detail` and `.signal`."""
        return Cause.from_record(self._data["cause"])

    @property
    def resources(self) -> list[Outcome]:
        """Everything that had to be ended, with what was sent to it and when."""
        return list(self._data["resources"])

    @property
    def unconfirmed(self) -> list[Outcome]:
        """The resources that could not be proved gone."""
        return verdict.unconfirmed(self._data)

    @property
    def spared(self) -> list[Spared]:
        """What was left running on purpose."""
        return list(self._data["spared"])

    def to_json(self) -> ReportRecord:
        """A copy of the whole report, ready for `json.dumps`."""
        return copy.deepcopy(self._data)

    def __str__(self) -> str:
        """One line on what was ended, and one for each thing that the user should know about."""
        ended: Counter[str] = Counter()
        for outcome in filter(verdict.is_gone, self.resources):
            ended[outcome["kind"].replace("-", " ")] += outcome["count"]
        took = self._data["run"]["ended"] - self._data.get("reaped", self._data["cause"]["at"])
        parts = ", ".join(counted(number, kind) for kind, number in ended.items() if number)
        line = f"cleared {parts} in {took:.2f} s" if parts else "there was nothing to end"
        if jobs := self._data["acknowledgements"]:
            hosts = [job["host"] for job in jobs if job["state"] == "acknowledged"]
            withdrawn = sum(job["state"] == "withdrawn" for job in jobs)
            confirmed = (
                f"{counted(len(hosts), 'job')} on {counted(len(set(hosts)), 'node')} confirmed"
            )
            line = f"{confirmed}, {withdrawn} withdrawn from the queue; {line}"
        if self.spared:
            line += f"; spared {listed(map(_in_a_list, self.spared))}"
        if torn := kept.torn_summary(self._data.get("torn_outputs", ())):
            line += f"; {torn}"
        if outputs := kept_outputs(self._data):
            line += f"; {kept.summary(outputs)}"
        if doubts := self.unconfirmed:
            return "\n".join([line, *(f"UNCONFIRMED: {describe(doubt)}" for doubt in doubts)])
        return f"{line}; {what_is_left(self._data)}"

    def __repr__(self) -> str:
        return f"<Report {self.cause.kind}: {len(self.unconfirmed)} unconfirmed>"
