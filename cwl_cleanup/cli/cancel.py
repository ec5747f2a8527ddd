"""Cancel a run from another terminal or host, and return when its teardown is confirmed.

It works on a runner that is stopped or hung. Exits 3 if anything could not be confirmed gone.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import cast

from ..core import limits, settings, verdict
from ..core.cause import CANCEL_COMMAND
from ..core.errors import CleanupError
from ..core.records import CancelRequest, LiveRun, ReportRecord, RunRecord
from ..core.report import Report
from ..core.steps import allowance
from ..core.text import counted, listed, printable
from ..system import system
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..system.registry_access import run_state
from ..teardown.recover import recover
from . import UNCONFIRMED_STATUS, lookup, output
from .snapshot import open_steps
from .view import View

EXAMPLES = """examples:
  cwl-cleanup cancel 3f9a
  cwl-cleanup cancel --grace 0 workflow.cwl
  cwl-cleanup cancel ./my-job-store
"""

_RUNNER_EXITS_WITHIN = 3.0
_LOOK_EVERY = 0.25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=lookup.HELP)
    parser.add_argument("--grace", metavar="TIME", help="instead of the run's own grace period")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(args: argparse.Namespace) -> int:
    grace = None if args.grace is None else settings.parse(settings.DURATION, args.grace, "--grace")
    reactor = Reactor()
    view = View(reactor, output.Problems())
    run, data = _find(view, args.run), None
    try:
        with _progress(wanted=not args.json) as show:
            if afar := next((each.run for each in view.elsewhere if each.run is run), None):
                reactor.run(_cancel_elsewhere(reactor, view, afar, grace))
            else:
                local = cast(RunRecord, run)
                data = reactor.run(_cancel(reactor, view.registry, local, grace, show))
    except TimeoutError as error:
        print(f"cwl-cleanup: {printable(str(error))}", file=sys.stderr)
        return UNCONFIRMED_STATUS
    data = data or view.report_of(run["id"])
    if data is None:
        output.Problems()(f"the report of run {run['id']}, which is missing")
        return UNCONFIRMED_STATUS
    if args.json:
        output.show_json(data)
    else:
        title = output.summary(run, str(Report(data)).splitlines()[0])
        output.show(
            [title, *output.kept_lines(data), *map(output.doubt, verdict.unconfirmed(data))]
        )
    return UNCONFIRMED_STATUS if verdict.unconfirmed(data) else 0


def _find(view: View, wanted: str) -> RunRecord | LiveRun:
    shared = {each.run["id"]: each.run for each in view.elsewhere}
    lost = {each.run["id"] for each in view.elsewhere if each.is_lost}
    local = [run for run, _ in view.registry.runs() if run["id"] not in shared]
    runs: list[RunRecord | LiveRun] = [*local, *shared.values()]
    if not (found := lookup.matches(runs, wanted)):
        raise CleanupError(f"no run matches {wanted!r}; `cwl-cleanup ps` lists them")
    out_of_reach = lost | {run["id"] for run in local if run_state(run, view.here) == "foreign"}
    reachable = [run for run in found if run["id"] not in out_of_reach]
    if not reachable:
        run = found[0]
        text = f"is on {run['host']}, or in another boot or pid namespace; cancel it from there"
        if run["id"] in lost:
            text = f"is lost, so nothing can hear a cancel; run `cwl-cleanup reap` on {run['host']}"
        raise CleanupError(printable(f"run {run['id']} {text}"))
    # A workflow of one tool has the same name as its one Toil job.
    ids = {run["id"] for run in reachable}
    tops = [run for run in reachable if run["leader"] not in ids]
    return lookup.only_one(tops, wanted, "so nothing was cancelled")


async def _cancel_elsewhere(
    reactor: Reactor, view: View, run: LiveRun, grace: float | None
) -> None:
    """Leave a request for the run's own warden. Returns once the run has reported its end."""
    shared, name = view.shared, f"run {run['id']} on {run['host']}"
    assert shared
    try:
        shared.request_cancel(run["id"], CancelRequest(grace=grace))
    except OSError as error:
        raise CleanupError(printable(f"cannot leave a request for {name}: {error}")) from None

    def has_heard() -> bool:
        now = shared.run(run["id"])
        return now is None or now["state"] == "cancelling"

    if not await reactor.until(has_heard, reactor.after(limits.RUN_ANSWERS_WITHIN), _LOOK_EVERY):
        raise TimeoutError(f"no answer came from {name}; it is cancelled if it ever reads this")
    deadline = reactor.after(limits.run_is_over_within(max(run["allowance"], grace or 0)))
    if not await reactor.until(lambda: not shared.run(run["id"]), deadline, _LOOK_EVERY):
        raise TimeoutError(f"{name} has heard of the cancel, but no report has come from it")
    shared.withdraw_request(run["id"])  # The run may have ended just before we wrote it.


async def _cancel(
    reactor: Reactor,
    registry: Registry,
    run: RunRecord,
    grace: float | None,
    show: Callable[[str], None] | None,
) -> ReportRecord | None:
    folder = registry.folder(run["id"])
    longest = max([run["grace"], *(step["grace"] for step, _ in open_steps(folder))])
    seconds = longest if grace is None else grace
    commands = max((allowance(step, 0) for step, _ in open_steps(folder)), default=0)
    if show:
        reactor.start(_keep_showing(reactor, folder, seconds, show))
    warden = system.find(run["warden"])
    if warden:
        folder.write("cancel", CancelRequest(grace=grace))
        request = folder.read("cancel", CancelRequest)
        has_request = request and request["grace"] == grace
        system.send_signal(warden, "SIGCONT")
        system.send_signal(warden, "SIGURG" if has_request else "SIGTERM")  # the disk may be full
        if not await reactor.wait_exit(
            warden, reactor.after(limits.run_is_over_within(seconds + commands))
        ):
            raise TimeoutError(f"the teardown of run {run['id']} has not finished")
        if data := next(registry.history.reports(run["id"]), None):
            await _wait_for_runner(reactor, run)
            return data
    data = await recover(reactor, registry, run, folder, CANCEL_COMMAND, grace)
    await _wait_for_runner(reactor, run)
    return data


async def _wait_for_runner(reactor: Reactor, run: RunRecord) -> None:
    """A service outlives its scope, but a command-line runner should be gone when we return."""
    if run["is_whole_process"] and (runner := system.find(run["owner"])):
        system.send_signal(runner, "SIGCONT")
        await reactor.wait_exit(runner, reactor.after(_RUNNER_EXITS_WITHIN))


async def _keep_showing(
    reactor: Reactor, folder: RunFolder, grace: float, show: Callable[[str], None]
) -> None:
    due = reactor.after(grace)
    while True:
        steps, left = (
            [step["name"] for step, _ in open_steps(folder)],
            due() - reactor.clock(),
        )
        jobs = len(folder.names("resource-job-"))
        waiting = [f"{counted(len(steps), 'step')} ({listed(steps, 3)})"] * bool(steps)
        waiting += [counted(jobs, "job")] * bool(jobs)
        clock = f"KILL in {left:.0f} s" if left > 0 else "confirming"
        show(f"waiting for {' and '.join(waiting)}; {clock}" if waiting else "confirming")
        await reactor.pause(0.2)


@contextlib.contextmanager
def _progress(wanted: bool) -> Iterator[Callable[[str], None] | None]:
    if not (wanted and output.is_terminal()):
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(color_system=None if os.environ.get("NO_COLOR") else "auto")
    with console.status("cancelling") as status:
        yield lambda text: status.update(Text(text))
