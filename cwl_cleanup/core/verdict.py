"""Whether "nothing is left running" may be said. Every process that says it asks here.

Only a proof counts. A state that this release does not know is no proof.
"""

from collections.abc import Iterable

from .records import Outcome, ReportRecord


def is_gone(outcome: Outcome) -> bool:
    """Whether this one resource is proved gone."""
    return outcome["state"] == "gone"


def unproved(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The resources that are not proved gone."""
    return [outcome for outcome in outcomes if not is_gone(outcome)]


def unconfirmed(report: ReportRecord) -> list[Outcome]:
    """All that may still be running. Nothing is left if, and only if, this is empty."""
    doubts = unproved(report["resources"])
    named = {outcome["name"] for outcome in doubts if outcome["kind"] == "job"}
    for job in report["acknowledgements"]:
        if job["state"] not in ("acknowledged", "withdrawn") and job["job"] not in named:
            host = job["host"] or "an unknown node"
            doubts.append(unconfirmed_outcome("job", job["job"], host, f"it is {job['state']}"))
    return doubts


def unconfirmed_outcome(
    kind: str, name: str, host: str, why: str, step: str | None = None
) -> Outcome:
    """The report's entry for something that we could not even try to end."""
    return {
        "kind": kind,
        "name": name,
        "count": 1,
        "step": step,
        "host": host,
        "detail": why,
        "state": "unconfirmed",
        "ended_by": None,
        "events": [],
    }
