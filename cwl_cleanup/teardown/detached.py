"""Ending the detached work of steps that are cut off together. The warden or `reap` does this.

Each engine and scheduler is asked once for all of them, when their processes have gone, because a
tool may start something as it dies, or need its database in order to save. If they take half of
their grace period, it is asked then too, so that the work has the other half.
"""

from __future__ import annotations

import contextlib
import math
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ..core import limits, verdict
from ..core.loop import Deadline
from ..core.records import Spared, StepRecord, StepRow
from ..core.report import Findings
from ..core.states import Grace, end
from ..resources.detached import routes
from ..resources.detached.interface import Service, Work
from ..resources.detached.routes import Route
from ..resources.detached.ties import Judgement, Ties, Trail
from ..system import system
from ..system.isolated import Progress, run_isolated
from ..system.linux.birth import birth_time
from ..system.reactor import Reactor

_OTHERS_GET_AT_LEAST = 0.1


def could_detach(step: StepRecord) -> bool:
    """The runner's helpers do not, and a tool in a container reaches no engine or scheduler."""
    return step["role"] == "tool" and not step["container"] and system.can_fork


def trail_of(step: StepRecord) -> Trail:
    """It has no end yet."""
    trail = Trail(step["name"], step.get("own_directories", ()), step["started"])
    trail.session = step.get("session")
    return trail


def trails_of_finished(rows: Iterable[StepRow], session: int | None) -> list[Trail]:
    """From the report's rows. What appears here while a step runs on another host is not its."""
    here, trails = socket.gethostname(), []
    for row in rows:
        if "directories" in row and row["state"] != "cancelled":
            ended = row["started"] + row["seconds"] if row["host"] == here else -math.inf
            trails.append(Trail(row["name"], row["directories"], row["started"], ended))
            trails[-1].session = session
    return trails


class DetachedTeardown:
    """Use it from the event loop only. Steps may be added until the first question is asked."""

    def __init__(self, reactor: Reactor, is_over: Callable[[], bool]) -> None:
        """`is_over` says that the steps' own teardowns are."""
        self.findings = Findings()
        self.steps: dict[Trail, StepRecord] = {}
        self.routes: set[Route] = set()
        self.finished: Callable[[], Sequence[Trail]] = tuple
        """The steps whose work is only named."""
        self.running: Callable[[], Iterable[Trail]] = tuple
        """The steps that go on, whose work is none of our business."""
        self.answers_within = limits.UNUSED_SERVICE_ANSWERS_WITHIN
        self.must_answer = False
        """Whether silence is unconfirmed, because an earlier teardown may have found something."""
        self._reactor = reactor
        self._is_over = is_over
        self._over_at = math.inf
        self._host = socket.gethostname()

    async def run(self, grace: Grace) -> None:
        """It never raises."""
        began, reactor = self._reactor.clock(), self._reactor
        reactor.start(self._note_end())
        await reactor.until(self._is_over, lambda: (began + grace()) / 2)
        if not (system.can_fork and self.routes and (self.steps or self.finished())):
            return
        try:
            services, unasked = await routes.services(reactor, self.routes)
        except OSError as error:
            services, unasked = [], [("container", "docker", str(error))]
        for kind, client, why in unasked:
            self.name_unasked(kind, f"whatever `{client}` started", why)
        await reactor.together(self._clear(service, grace) for service in services)

    def name_unasked(self, kind: str, name: str, why: str) -> None:
        """Nothing shows that a step used it, so this is no reason to call the run unconfirmed."""
        step = next((trail.name for trail in self.steps), None)
        why = f"we could not ask, as {why}"
        self.findings.spared.append(
            {"kind": kind, "name": name, "step": step, "host": self._host, "why": why}
        )

    async def _note_end(self) -> None:
        await self._reactor.until(self._is_over)
        self._over_at = self._reactor.clock()

    async def _clear(self, service: Service, grace: Grace) -> None:
        reactor, tried = self._reactor, set[str]()
        try:
            if not (self._is_over() or grace.is_waived):
                # A teardown command may be about to end the work in the tool's own way.
                due = [t for t, step in self.steps.items() if _ends_by_signal(step)]
                judged = [pair for pair in await self._ask(service) if not pair[0].has_client]
                await self._end(service, judged, due, tried, grace)
            await reactor.until(self._is_over)
            if any(step.get("was_asking") for step in self.steps.values()):
                await reactor.pause(limits.REQUEST_LANDS_WITHIN)
            judged, last = await self._ask(service), reactor.after(limits.LATE_WORK_GETS)

            def late_grace() -> float:
                return grace() if grace.is_waived else max(grace(), last())

            await self._end(service, judged, list(self.steps), tried, late_grace)
        except Exception as error:
            name = f"whatever `{service.program}` would list"
            if self.must_answer or tried:
                doubt = verdict.unconfirmed_outcome(service.kind, name, self._host, str(error))
                self.findings.resources.append(doubt)
            else:
                self.name_unasked(service.kind, name, str(error))
            return
        tried.update(*map(_keepers_own, self.steps.values()))
        self.findings.spared += (
            self._named(service, work, judgement)
            for work, judgement in judged
            if judgement.why and work.id not in tried
        )

    async def _ask(self, service: Service) -> list[tuple[Work, Judgement]]:
        cut_off, finished, now = list(self.steps), self.finished(), self._reactor.clock()
        since = min((trail.started for trail in (*cut_off, *finished)), default=math.inf)
        if since == math.inf:
            return []
        listing = await self._listing(
            service, since, lambda: max(now, self._over_at) + self.answers_within
        )
        ties = Ties(cut_off, finished, self.running())
        judged = [(w, j) for w in listing if (j := ties.judge(w, service.clock_step))]
        remade = await self._remade({j.directory: j.trail for _, j in judged if j.directory})
        why = "it is tied to the step's directory, but another run has made that anew"
        return [
            (w, j._replace(why=j.why or why) if j.directory in remade else j) for w, j in judged
        ]

    async def _listing(self, service: Service, since: float, deadline: Deadline) -> list[Work]:
        """Other users' work is only ever named, so a slow listing of that is not waited for."""
        reactor, began, others_due = self._reactor, self._reactor.clock(), math.inf

        async def of_others() -> list[Work]:
            with contextlib.suppress(OSError):
                return await service.listing_of_others(lambda: min(others_due, deadline()))
            return []

        others = reactor.start(of_others(), is_awaited=True)
        try:
            ours = await service.listing(since, deadline)
        finally:
            now = reactor.clock()
            others_due = now + max(now - began, _OTHERS_GET_AT_LEAST)
            await reactor.until(lambda: others.done)
        return ours + others.result()

    async def _remade(self, directories: dict[str, Trail]) -> list[str]:
        """A cache entry passes to the next run as soon as its lock is free."""

        def look(progress: Progress) -> list[str]:
            progress(next(iter(directories)))
            return [path for path, t in directories.items() if (birth_time(path) or 0) > t.started]

        with contextlib.suppress(OSError):
            return await run_isolated(self._reactor, look) if directories else []
        return []

    async def _end(
        self,
        service: Service,
        judged: list[tuple[Work, Judgement]],
        due: list[Trail],
        tried: set[str],
        grace: Deadline,
    ) -> None:
        proved: defaultdict[Trail, list[Work]] = defaultdict(list)
        for work, (trail, why, _) in judged:
            if not why and trail in due and work.id not in tried | _keepers_own(self.steps[trail]):
                proved[trail].append(work)
                tried.add(work.id)
        resources = {
            trail: service.resource(work, self.steps[trail]["signal"] or "SIGTERM", trail.started)
            for trail, work in proved.items()
        }
        await self._reactor.together(end(r, self._reactor, grace) for r in resources.values())
        self.findings.resources += (r.outcome(self._host, t.name) for t, r in resources.items())

    def _named(self, service: Service, work: Work, judgement: Judgement) -> Spared:
        return {
            "kind": service.kind,
            "name": work.name,
            "step": judgement.trail.name,
            "host": self._host,
            "why": judgement.why or "",
            "command": service.command_to_end(work),
            "directory": judgement.directory,
        }


def _ends_by_signal(step: StepRecord) -> bool:
    return bool(step["signal"]) and not (step["teardown"] or "running_teardown" in step)


def _keepers_own(step: StepRecord) -> set[str]:
    """The step's own teardown ends these, or says that it could not."""
    containers = (name for record in step["adopted"] for name in record["containers"])
    submitted = (record for record in step.get("submissions", ()) if record["is_certain"])
    launched = filter(None, (record["job"] for record in step.get("launches", ())))
    return {*containers, *launched, *(job for record in submitted for job in record["printed"])}
