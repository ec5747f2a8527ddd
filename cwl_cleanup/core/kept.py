"""How the runner and the commands tell the user which outputs were kept, or are torn."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .records import KeptOutput, ReportRecord, TornOutput
from .text import listed, printable, size


def as_left_by(torn: Sequence[TornOutput], entry: KeptOutput) -> KeptOutput:
    """The entry, marked if it holds a source that is no longer whole, or lies within one."""
    path = entry["path"] + os.sep
    sources = (t["source"] + os.sep for t in torn if t["source"] and t["whole"] != "source")
    if any(source.startswith(path) or path.startswith(source) for source in sources):
        return {**entry, "is_remainder": True}
    return entry


def torn_summary(torn: Sequence[TornOutput]) -> str:
    """A clause for the report's first line. It is empty if all that is in `--outdir` is whole."""
    paths = listed(entry["path"] for entry in torn if entry["whole"] != "path")
    return paths and f"{paths} may be incomplete"


def describe_torn(entry: TornOutput) -> str:
    """One output, and where to find the whole of it. Safe to print."""
    path, source = entry["path"], entry["source"]
    if entry["whole"] == "path":
        text = f"delivered {path} whole" + (f"; {source} is only part of it" if source else "")
    elif entry["whole"] == "source":
        text = f"delivery was cut short: {path} may be incomplete; the whole one is in {source}"
    else:
        text = f"delivery was cut short: {path} may be incomplete"
        text += f"; the files that have not arrived are in {source}" if source else ""
    return printable(text)


def summary(kept: Sequence[KeptOutput]) -> str:
    """A clause for the report's first line."""
    which = "outputs" if any(entry["finished"] for entry in kept) else "unfinished outputs"
    rest = "what is left of " * any(entry.get("is_remainder", False) for entry in kept)
    sizes = [entry["bytes"] for entry in kept if entry["bytes"] is not None]
    total = f" ({'over ' * (len(sizes) < len(kept))}{size(sum(sizes))})" if sizes else ""
    return f"kept {rest}the {which} in {listed((entry['path'] for entry in kept), 3)}{total}"


def describe(entry: KeptOutput, here: str) -> str:
    """One directory, safe to print. Its host is named unless that is `here`."""
    whose = f"step {entry['step']}" if entry["step"] else "a step"
    rest = "what is left of " * entry.get("is_remainder", False)
    what = f"{rest}the {'' if entry['finished'] else 'unfinished '}output of {whose}"
    where = entry["path"] + ("" if entry["host"] in (here, None) else f" on {entry['host']}")
    text = f"{what}: {where}" + ("" if entry["bytes"] is None else f" ({size(entry['bytes'])})")
    if entry["in_cache"] and not entry["finished"]:
        text += "; resuming overwrites it, so copy out what you need first"
    return printable(text)


def details(report: ReportRecord, kept: Sequence[KeptOutput], most: int) -> list[str]:
    """A line for each of the first `most` directories, what to do next, and what is torn."""
    run, ordered = report["run"], sorted(kept, key=lambda entry: entry["finished"])
    lines = [f"kept {describe(entry, run['host'])}" for entry in ordered[:most]]
    if len(kept) > most:
        lines.append(f"and {len(kept) - most} more; `cwl-cleanup report {run['id']}` lists them")
    if resume := report.get("resume"):
        lines.append(printable(resume))
    if any(entry["proof"] for entry in kept):
        lines.append(f"to free the space: cwl-cleanup prune {run['id']}")
    return lines + [describe_torn(entry) for entry in report.get("torn_outputs", ())]
