"""End what dead runs left: from the registry, and from container labels if that is gone too.

It is safe at any time, beside live runs and beside itself. Exits 3 if anything could not be
confirmed gone, or an entry could not be read; that stays in the registry for the next try.
"""

from __future__ import annotations

import argparse

from ..core import settings
from ..core.records import RESOURCE
from ..core.registry import Registry, RunFolder
from ..core.report import Report, describe, unconfirmed, unconfirmed_outcome
from ..core.validation import Json
from ..resources.directories import Directories
from ..system import registry_access as store
from ..system import system
from ..system.reactor import Reactor
from ..teardown import labelled
from ..teardown import recover as orphans
from . import UNCONFIRMED_STATUS, output, ps
from .output import Line
from .snapshot import survey

EXAMPLES = """examples:
  cwl-cleanup reap --dry-run
  cwl-cleanup reap --grace 0
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show what would be ended")
    parser.add_argument("--grace", metavar="TIME", help="instead of each run's own grace period")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    grace = None if args.grace is None else settings.parse(settings.DURATION, args.grace, "--grace")
    problems = output.Problems()
    registry = store.open_registry(problems)
    reactor = Reactor()
    result = reactor.run(
        _preview(reactor, registry) if args.dry_run else _reap(reactor, registry, grace)
    )
    result = {"dry_run": args.dry_run, **result, "skipped": list(problems.seen)}
    if args.json:
        output.show_json(result)
    else:
        output.show(_describe(result) or [["Nothing to reap."]])
    return UNCONFIRMED_STATUS if result["unconfirmed"] or problems.seen else 0


async def _preview(reactor: Reactor, registry: Registry) -> Json:
    dead = orphans.orphans(registry)
    runs = survey(registry, dead)
    held = (e for _, folder in dead for e in folder.read_all("resource-", RESOURCE).values())
    scratch = [Directories(e["resource"], []) for e in held if e["resource"]["kind"] == "directory"]
    strays = await labelled.find(reactor, registry)
    containers = [{"kind": "container", "name": stray.name, "state": "active"} for stray in strays]
    directories = [directories.name for directories in scratch]
    return {"runs": runs, "containers": containers, "directories": directories, "unconfirmed": []}


async def _reap(reactor: Reactor, registry: Registry, grace: float | None) -> Json:
    stuck: list[Json] = []

    async def settle(run: Json, folder: RunFolder) -> Json | None:
        try:
            return await orphans.settle(reactor, registry, run, folder, grace=grace)
        except OSError as error:
            stuck.append(
                unconfirmed_outcome("run", run["name"], system.place()["host"], str(error))
            )
            return None

    by_label = reactor.start(labelled.reap(reactor, registry, grace))
    reports = await reactor.together(settle(*pair) for pair in orphans.orphans(registry))
    await reactor.until(lambda: by_label.done)
    done = [report for report in reports if report]
    doubts = [outcome for report in done for outcome in report["unconfirmed"]]
    return {
        "runs": done,
        "containers": by_label.result,
        "unconfirmed": doubts + unconfirmed(by_label.result) + stuck,
    }


def _describe(result: Json) -> list[Line]:
    lines: list[Line] = []
    if result["dry_run"]:
        lines += [["Would end:"], *ps.draw(result["runs"])] if result["runs"] else []
        lines += ([f"Would clear {name}, except kept outputs"] for name in result["directories"])
        return lines + [[f"Would remove container {c['name']}"] for c in result["containers"]]
    for data in result["runs"]:
        head = str(Report(data)).splitlines()[0]
        lines.append(
            [(data["run"]["id"], "cyan"), (f" {data['run']['name']}", "bold"), f": {head}"]
        )
    lines += ([f"cleared {describe(c)}"] for c in result["containers"] if c["ended_by"])
    return lines + [[(f"UNCONFIRMED: {describe(o)}", "bold red")] for o in result["unconfirmed"]]
