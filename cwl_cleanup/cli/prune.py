"""Remove the output directories that ended runs kept.

It shows their sizes, and asks first. Without a terminal it only lists them, unless --yes is given.
It removes only what is proved to be the run's own and is unchanged since: never --outdir, the
cache or a live run's files. For what is on another node, --yes queues a small job there.
Exits 3 if it could not remove something.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections import defaultdict
from typing import Literal, TypedDict

from ..core import kept, settings
from ..core.errors import CleanupError
from ..core.records import KeptOutput, ReportRecord, RunHeading
from ..core.report import kept_outputs
from ..core.text import counted, size
from ..resources.files import notes
from ..system import system
from ..system.deletion import Proof, delete
from ..system.entries import OnError
from ..system.file_trees import Trees, disk_space, mount_above, mount_points
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor
from . import UNCONFIRMED_STATUS, lookup, output, prune_elsewhere
from .kept_directory import why_it_stays
from .view import Summary, View

EXAMPLES = """examples:
  cwl-cleanup prune
  cwl-cleanup prune workflow.cwl
  cwl-cleanup prune --older-than 7d --yes
"""

_ON_ANOTHER_HOST = "it is on that host"

State = Literal["removable", "removed", "left", "failed", "absent"]
Entry = tuple[ReportRecord, KeptOutput]
Visit = tuple[State, str | None, int | None]
"""What became of a directory, why, and its size if that is known."""


class Row(TypedDict):
    """One kept directory, as it is now. `why` explains `left` and `failed`."""

    run: str
    name: str
    path: str
    step: str | None
    host: str | None
    finished: bool
    bytes: int | None
    state: State
    why: str | None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="*", help=lookup.HELP)
    parser.add_argument("--older-than", metavar="TIME", help="only runs that ended that long ago")
    parser.add_argument("--yes", action="store_true", help="remove without asking")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    given = args.older_than
    age = 0 if given is None else settings.parse(settings.DURATION, given, "--older-than")
    problems = output.Problems()
    reactor = Reactor()
    view = View(reactor, problems)
    registry = view.registry
    found = [s for s in _summaries(view, args.run) if time.time() - s["run"]["ended"] >= age]
    reports = [data for summary in found if summary["kept"] and (data := view.whole(summary))]
    # A Toil job's directory is in its own report and in its leader's.
    entries = {k["path"]: (report, k) for report in reports[::-1] for k in kept_outputs(report)}

    def visit(paths: list[str], remove: bool) -> dict[str, Row]:
        live = {run["id"] for run, _ in registry.runs()}
        # Another host's registry cannot be asked whether the run has something left to reap.
        away = (r for r in reports if r["run"]["host"] != view.here["host"])
        live |= {report["run"]["id"] for report in away if report["unconfirmed"]}
        return reactor.run(_visit_all(reactor, [entries[path] for path in paths], live, remove))

    rows = visit(list(entries), remove=False)
    chosen = [path for path, row in rows.items() if row["state"] == "removable"]
    elsewhere = defaultdict[str, set[str]](set)
    for row in rows.values():
        if row["why"] == _ON_ANOTHER_HOST and row["host"] and entries[row["path"]][1]["proof"]:
            elsewhere[row["host"]].add(row["run"])
    if not args.json:
        output.show(_draw(rows, entries) or [["Nothing to prune."]])
    total = size(sum(rows[path]["bytes"] or 0 for path in chosen))
    amount = f"{counted(len(chosen), 'directory')} ({total})"
    if chosen and (args.yes or (not args.json and _asks(f"Remove {amount}?"))):
        rows |= visit(chosen, remove=True)  # It proves each again: the user may have taken long.
        if not args.json:
            output.show(_draw_result([rows[path] for path in chosen]))
    elif chosen and not args.json:
        output.show([[f"Nothing was removed. Add --yes to remove {amount}."]])
    gone = [path for path, row in rows.items() if row["state"] in ("absent", "removed")]
    cached = [path for path, (_, entry) in entries.items() if entry["in_cache"] and args.yes]
    try:
        reactor.run(run_isolated(reactor, lambda tell: notes.remove_all([*gone, *cached], tell)))
    except OSError as error:
        problems(f"could not remove a nested run's note: {error}")
    _note_pruned(view, reports, set(gone), problems)
    hosts = prune_elsewhere.on_other_hosts(elsewhere, submits=args.yes)
    stores = prune_elsewhere.stores(reactor, (summary["run"] for summary in found))
    if args.json:
        listed = [row for row in rows.values() if row["state"] != "absent"]
        fields = {"directories": listed, "other_hosts": hosts, "stores": stores}
        output.show_json({**fields, "skipped": list(problems.seen)})
    else:
        output.show(prune_elsewhere.draw(hosts, stores, submits=args.yes))
    return UNCONFIRMED_STATUS if any(row["state"] == "failed" for row in rows.values()) else 0


def _summaries(view: View, wanted: list[str]) -> list[Summary]:
    """A name or a place means every run that had it. A Toil leader's run includes its jobs."""
    summaries = list(view.summaries())
    ids = {run_id for word in wanted for run_id in _ids(view, summaries, word)}
    return [s for s in summaries if not wanted or {s["run"]["id"], s["run"]["leader"]} & ids]


def _ids(view: View, summaries: list[Summary], wanted: str) -> set[str]:
    runs = lookup.matches([summary["run"] for summary in summaries], wanted)
    if not runs:
        # With no shared home, a node has only the reports of the leader's jobs.
        if any(summary["run"]["leader"] == wanted for summary in summaries):
            return {wanted}
        unended: list[RunHeading] = [run for run, _ in (*view.registry.runs(), *view.unreported)]
        why = "has no report yet" if lookup.matches(unended, wanted) else "matches no ended run"
        raise CleanupError(f"{wanted!r} {why}, so nothing was removed")
    ids = {run["id"] for run in runs}
    tops = [run for run in runs if run["leader"] not in ids]
    lookup.only_one(lookup.one_of_each_meaning(tops, wanted), wanted, "so nothing was removed")
    return ids


def _note_pruned(
    view: View, reports: list[ReportRecord], gone: set[str], on_error: OnError
) -> None:
    """Afterwards no command on any host sends the user to those directories."""
    for history in view.histories:
        try:
            known = {name.rpartition("-")[2].removesuffix(".json") for name in history.files()}
            for report in reports:
                if report["run"]["id"] in known and (paths := gone.intersection(report["kept"])):
                    history.note_pruned(report["run"]["id"], view.here["host"], paths)
                    if paths == set(report["kept"]):
                        history.forget_kept(report)
        except OSError as error:
            on_error(f"noting what was pruned: {error}")


async def _visit_all(
    reactor: Reactor, entries: list[Entry], live: set[str], remove: bool
) -> dict[str, Row]:
    """One child process visits each file system, so one that hangs costs only its own rows."""
    mounts, by_mount = mount_points(), defaultdict[str, list[Entry]](list)
    for report, entry in entries:
        by_mount[mount_above(entry["path"], mounts)].append((report, entry))
    rows = {entry["path"]: _row(report, entry) for report, entry in entries}

    async def visit(group: list[Entry]) -> None:
        def work(progress: Progress) -> list[Visit]:
            visitor = _Visitor(live, remove, progress)
            return [visitor.visit(report, entry) for report, entry in group]

        try:
            visits = await run_isolated(reactor, work)
        except OSError as error:
            visits = [("failed", str(error), None)] * len(group)
        for (_, entry), (state, why, space) in zip(group, visits, strict=True):
            row = rows[entry["path"]]
            row["state"], row["why"] = state, why
            row["bytes"] = row["bytes"] if space is None else space

    await reactor.together(map(visit, by_mount.values()))
    return rows


def _row(report: ReportRecord, entry: KeptOutput) -> Row:
    return {
        "run": report["run"]["id"],
        "name": report["run"]["name"],
        "path": entry["path"],
        "step": entry["step"],
        "host": entry["host"],
        "finished": entry["finished"],
        "bytes": entry["bytes"],
        "state": "failed",
        "why": None,
    }


class _Visitor:
    """In the child process: judges directories, and with `remove` deletes those that it may."""

    def __init__(self, live: set[str], remove: bool, progress: Progress) -> None:
        self._live = live
        self._remove = remove
        self._progress = progress
        self._trees = Trees(progress)
        self._here = system.host_identity()["host"]

    def visit(self, report: ReportRecord, entry: KeptOutput) -> Visit:
        self._progress(entry["path"])
        try:
            return self._visit(report["run"], entry)
        except OSError as error:
            return "failed", str(error), None

    def _visit(self, run: RunHeading, entry: KeptOutput) -> Visit:
        path = entry["path"]
        if any(f"{mount}/".startswith(f"{path}/") for mount in self._trees.mounts):
            return "left", "something is mounted there", None
        if not os.path.lexists(path):
            is_here = entry["host"] in (self._here, None)
            return ("absent", None, 0) if is_here else ("left", _ON_ANOTHER_HOST, None)
        tree = dict(self._trees.walk(path))
        space = disk_space(tree.values())
        if self._live & {run["id"], run["leader"]}:
            return "left", "its run is live, or still has something to `reap`", space
        if why := why_it_stays(entry, tree, run["started"], self._progress):
            return "left", why, space
        if not self._remove:
            return "removable", None, space

        def has_just_arrived(inner: str) -> bool:
            self._progress(inner)
            return inner not in tree

        if delete(path, Proof.OWN_DIRECTORY, spare=has_just_arrived):
            return "removed", None, space
        return "left", "something arrived in it while the rest was being removed", None


def _draw(rows: dict[str, Row], entries: dict[str, Entry]) -> list[output.Line]:
    lines: list[output.Line] = []
    here, last = system.host_identity()["host"], None
    for path, row in rows.items():
        report, entry = entries[path]
        # A cache is named once, and not entry by entry.
        if row["state"] != "absent" and not (entry["in_cache"] and report["run"].get("cache")):
            if report is not last:
                ago = output.duration(time.time() - report["run"]["ended"])
                lines.append(output.summary(report["run"], f"ended {ago} ago"))
            text = kept.describe({**entry, "bytes": row["bytes"], "in_cache": False}, here)
            why = row["why"] if row["why"] != _ON_ANOTHER_HOST else None  # A later line covers it.
            lines.append([f"  {text}", (f"; stays: {why}" if why else "", "yellow")])
            last = report
    return lines


def _draw_result(rows: list[Row]) -> list[output.Line]:
    removed = [row["bytes"] or 0 for row in rows if row["state"] == "removed"]
    lines: list[output.Line] = [
        [(f"{row['path']} stays: {row['why']}", "bold red")] for row in rows if row["why"]
    ]
    return [*lines, [f"Removed {counted(len(removed), 'directory')} ({size(sum(removed))})."]]


def _asks(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
