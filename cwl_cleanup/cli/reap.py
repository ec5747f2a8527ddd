"""End what dead runs left: from the registry, and from container labels if that is gone too.

It is safe at any time, beside live runs and beside itself. Exits 3 if anything could not be
confirmed gone, or an entry could not be read; that stays in the registry for the next try.
"""

from __future__ import annotations

import argparse
import contextlib
import glob
from collections.abc import Mapping
from typing import cast

from ..core import limits, settings, verdict
from ..core.records import Outcome, ReportRecord, ResourceRecord, RunRecord
from ..core.report import Report, describe, ways_to_end
from ..resources.files import directories, scratch
from ..system import system
from ..system.entries import ignore
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..system.registry_access import open_registry, run_state
from ..teardown import labelled
from ..teardown.recover import orphans, recover
from . import UNCONFIRMED_STATUS, output, ps
from .output import Line
from .snapshot import is_a, snapshot
from .view import View, lost_report

EXAMPLES = """examples:
  cwl-cleanup reap --dry-run
  cwl-cleanup reap --grace 0
"""

_REGISTRY_IS_GONE = "it never reported its end, and its registry entry has gone"

_Result = tuple[Mapping[str, object], list[Line]]
"""The same facts as JSON fields and as text."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show what would be ended")
    parser.add_argument("--grace", metavar="TIME", help="instead of each run's own grace period")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    grace = None if args.grace is None else settings.parse(settings.DURATION, args.grace, "--grace")
    problems = output.Problems()
    registry, reactor = open_registry(problems), Reactor()
    if not args.dry_run:
        _report_the_lost(reactor)
    fields, lines = reactor.run(
        _preview(reactor, registry) if args.dry_run else _reap(reactor, registry, grace)
    )
    if args.json:
        output.show_json({"dry_run": args.dry_run, **fields, "skipped": list(problems.seen)})
    else:
        output.show(lines or [["Nothing to reap."]])
    return UNCONFIRMED_STATUS if fields["unconfirmed"] or problems.seen else 0


def _report_the_lost(reactor: Reactor) -> None:
    """For this host's runs that other hosts still wait to hear of, and that left no registry."""
    view = View(reactor, ignore)
    for run, silent_for in view.unreported:
        is_rebooted = run["boot"] != view.here["boot"] and silent_for > limits.LOST_AFTER
        is_dead = run_state(run, view.here) != "foreign" and not system.find(run["warden"])
        if view.shared and run["host"] == view.here["host"] and (is_rebooted or is_dead):
            data = view.report_of(run["id"]) or lost_report(run, silent_for, _REGISTRY_IS_GONE)
            with contextlib.suppress(OSError):  # Then it goes on showing as lost.
                view.shared.finish(data)


async def _preview(reactor: Reactor, registry: Registry) -> _Result:
    dead = orphans(registry)
    runs, strays = snapshot(dead), await labelled.find(reactor, registry)
    records = (record for _, folder in dead for record in folder.resources().values())
    lines: list[Line] = [["Would end:"], *ps.draw(runs, every_kind=True)] if runs else []
    lines += ([f"Would remove container {stray.name}"] for stray in strays)
    return {
        "runs": runs,
        "containers": [{"kind": s.kind, "name": s.name, "state": s.state} for s in strays],
        "directories": [pattern for record in records for pattern in _patterns(record)],
        "unconfirmed": [],
    }, lines


def _patterns(record: ResourceRecord) -> list[str]:
    if is_a(record, "directory"):
        return [directories.pattern(cast(directories.DirectoryRecord, record))]
    all_series = cast(scratch.ScratchRecord, record)["series"] if is_a(record, "scratch") else []
    return [glob.escape(path) for series in all_series for path in scratch.existing(series)]


async def _reap(reactor: Reactor, registry: Registry, grace: float | None) -> _Result:
    reports: list[ReportRecord] = []
    containers: list[Outcome] = []
    doubts: list[Outcome] = []

    def add_doubt(kind: str, name: str, error: Exception) -> None:
        why = str(error) if isinstance(error, OSError) else repr(error)
        doubts.append(verdict.unconfirmed_outcome(kind, name, system.host_identity()["host"], why))

    async def reap_run(run: RunRecord, folder: RunFolder) -> None:
        try:
            if report := await recover(reactor, registry, run, folder, grace=grace):
                reports.append(report)
                doubts.extend(verdict.unconfirmed(report))
        except Exception as error:
            add_doubt("run", run["name"], error)

    async def reap_labelled() -> None:
        try:
            containers.extend(await labelled.reap(reactor, registry, grace))
            doubts.extend(verdict.unproved(containers))
        except Exception as error:
            add_doubt("container", "of a run that is not in the registry", error)

    await reactor.together([reap_labelled(), *(reap_run(*pair) for pair in orphans(registry))])
    lines: list[Line] = []
    for report in reports:
        lines.append(output.summary(report["run"], str(Report(report)).splitlines()[0]))
        lines += output.kept_lines(report)
        lines += ([line[0].upper() + line[1:]] for line in ways_to_end(report))
    lines += ([f"cleared {describe(c)}"] for c in containers if verdict.is_gone(c))
    lines += map(output.doubt, doubts)
    return {"runs": reports, "containers": containers, "unconfirmed": doubts}, lines
