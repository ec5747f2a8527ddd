"""How the runner and the commands tell the user which outputs were kept."""

from __future__ import annotations

from collections.abc import Sequence

from .records import KeptOutput, ReportRecord
from .text import listed, printable, size


def summary(kept: Sequence[KeptOutput]) -> str:
    """A clause for the report's first line."""
    which = "outputs" if any(entry["finished"] for entry in kept) else "unfinished outputs"
    sizes = [entry["bytes"] for entry in kept if entry["bytes"] is not None]
    total = f" ({'over ' * (len(sizes) < len(kept))}{size(sum(sizes))})" if sizes else ""
    return f"kept the {which} in {listed((entry['path'] for entry in kept), 3)}{total}"


def describe(entry: KeptOutput, here: str) -> str:
    """One directory, safe to print. Its host is named unless that is `here`."""
    whose = f"step {entry['step']}" if entry["step"] else "a step"
    what = f"the {'' if entry['finished'] else 'unfinished '}output of {whose}"
    where = entry["path"] + ("" if entry["host"] in (here, None) else f" on {entry['host']}")
    text = f"{what}: {where}" + ("" if entry["bytes"] is None else f" ({size(entry['bytes'])})")
    if entry["in_cache"] and not entry["finished"]:
        text += "; resuming overwrites it, so copy out what you need first"
    return printable(text)


def details(report: ReportRecord, kept: Sequence[KeptOutput], most: int) -> list[str]:
    """A line for each of the first `most` directories, and then what the user can do next."""
    run, ordered = report["run"], sorted(kept, key=lambda entry: entry["finished"])
    lines = [f"kept {describe(entry, run['host'])}" for entry in ordered[:most]]
    if len(kept) > most:
        lines.append(f"and {len(kept) - most} more; `cwl-cleanup prune {run['id']}` lists them")
    if resume := report.get("resume"):
        lines.append(printable(resume))
    if any(entry["proof"] for entry in kept):
        lines.append(f"to free the space: cwl-cleanup prune {run['id']}")
    return lines
