"""What ended, how, and what could not be proved gone."""

from __future__ import annotations

import copy
import time
from collections import Counter

from .cause import Cause
from .states import UNCONFIRMED
from .text import counted, listed, printable
from .validation import Json

VERSION = 1

CAUSE = {"kind": str, "detail": str, "signal": (int, None)}
OUTCOME = {
    "kind": str,
    "name": str,
    "count": int,
    "step": (str, None),
    "host": str,
    "state": str,
    "ended_by": (str, None),
    "detail": (str, None),
    "events": [{"at": float, "action": str}],
}
SPARED = {"kind": str, "name": str, "step": (str, None), "host": str, "why": str}
FINDINGS = {"resources": [OUTCOME], "spared": [SPARED], "kept": [str]}
REPORT = {
    "run": {"id": str, "name": str, "host": str, "started": float, "ended": float},
    "cause": {**CAUSE, "at": float},
    "acknowledgements": [{"job": str, "host": (str, None), "state": str}],
    **FINDINGS,
}

_MOST_CONFIRMED = 20_000


class Findings:
    """The parts of a report, as they come in from steps, nodes and sweeps."""

    def __init__(self) -> None:
        self.resources: list[Json] = []
        self.spared: list[Json] = []
        self.kept: list[str] = []

    def add(self, other: Json) -> None:
        # A service's scope may live for months: its oldest news is not worth unbounded memory.
        if len(self.resources) + len(self.spared) > 2 * _MOST_CONFIRMED:
            old, new = self.resources[:-_MOST_CONFIRMED], self.resources[-_MOST_CONFIRMED:]
            self.resources = unconfirmed(old) + new
            del self.spared[: -_MOST_CONFIRMED // 2]
        self.resources += other["resources"]
        self.spared += other["spared"]
        self.kept += other["kept"]

    def to_json(self) -> Json:
        return {"resources": self.resources, "spared": self.spared, "kept": self.kept}


def unconfirmed(outcomes: list[Json]) -> list[Json]:
    return [outcome for outcome in outcomes if outcome["state"] == UNCONFIRMED]


def unconfirmed_outcome(kind: str, name: str, host: str, why: str) -> Json:
    """For something that we could not even try to end."""
    outcome = {"kind": kind, "name": name, "count": 1, "step": None, "host": host, "detail": why}
    return {**outcome, "state": UNCONFIRMED, "ended_by": None, "events": []}


def assemble(
    run: Json, cause: Cause, at: float, findings: Findings, acknowledgements: list[Json]
) -> Json:
    about = {field: run[field] for field in ("id", "name", "host", "started", "job_store")}
    return {
        "version": VERSION,
        "run": {**about, "leader": run["leader"], "ended": time.time()},
        "cause": {**cause._asdict(), "at": at},
        **findings.to_json(),
        "unconfirmed": unconfirmed(findings.resources),
        "acknowledgements": acknowledgements,
    }


def describe(outcome: Json) -> str:
    step = f" of step {outcome['step']}" if outcome["step"] else ""
    detail = f": {outcome['detail']}" if outcome["detail"] else ""
    return printable(f"{outcome['kind']} {outcome['name']}{step} on {outcome['host']}{detail}")


class Report:
    """The account of one run. docs/formats.md describes the dicts in it."""

    def __init__(self, data: Json) -> None:
        self._data = data

    @property
    def cause(self) -> Cause:
        """Why the run ended: `.kind`, `.detail` and `.signal`."""
        return Cause(*(self._data["cause"][field] for field in Cause._fields))

    @property
    def resources(self) -> list[Json]:
        """Everything that had to be ended, with what was sent to it and when."""
        return list(self._data["resources"])

    @property
    def unconfirmed(self) -> list[Json]:
        """The resources that could not be proved gone."""
        return unconfirmed(self._data["resources"])

    @property
    def spared(self) -> list[Json]:
        """What was left running on purpose."""
        return list(self._data["spared"])

    def to_json(self) -> Json:
        return copy.deepcopy(self._data)

    def __str__(self) -> str:
        """One line on what was ended, and one for each thing that the user should know about."""
        ended: Counter[str] = Counter()
        for outcome in self.resources:
            if outcome["state"] != UNCONFIRMED:
                ended[outcome["kind"].replace("-", " ")] += outcome["count"]
        took = self._data["run"]["ended"] - self._data["cause"]["at"]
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
            line += f"; spared {listed(spared['name'] for spared in self.spared)}"
        if self._data["kept"]:
            line += f"; kept the unfinished outputs in {listed(self._data['kept'], 3)}"
        if not self.unconfirmed:
            return line + ("; nothing else is left" if self.spared else "; nothing is left running")
        return "\n".join([line, *(f"UNCONFIRMED: {describe(o)}" for o in self.unconfirmed)])

    def __repr__(self) -> str:
        return f"<Report {self.cause.kind}: {len(self.unconfirmed)} unconfirmed>"
