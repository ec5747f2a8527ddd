"""In the warden: keeps the run's record in the shared directory, and hears `cancel` from afar.

The home may hang, so a forked child does each look, and nothing waits for that for long.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Literal

from ..core import limits
from ..core.loop import Task
from ..core.records import CancelRequest, LiveRun, ResourceRecord, RunRecord, StepRecord
from ..core.report import heading
from ..core.steps import allowance
from ..resources.batch.records import queued_steps
from ..system import system
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor
from ..system.shared_state import SharedState

_MOST_NAMES, _MOST_JOBS = 20, 1000


def describe(
    run: RunRecord, steps: list[StepRecord], finished: int, records: Iterable[ResourceRecord]
) -> LiveRun:
    """What other hosts are told of the run. It changes only when the run does."""
    owner = system.find(run["owner"])
    state: Literal["live", "stopped"] = "stopped" if owner and owner.stopped_by else "live"
    return {
        **heading(run),
        "boot": run["boot"],
        "namespace": run["namespace"],
        "owner": run["owner"],
        "warden": run["warden"],
        "allowance": max([run["grace"], *map(allowance, steps)]),
        "state": "cancelling" if run["cause"] else state,
        "finished_steps": finished,
        "running": [step["name"] for step in steps if step["role"] == "tool"][:_MOST_NAMES],
        "batch_jobs": queued_steps(records)[:_MOST_JOBS],
    }


class Publisher:
    """Use it from the event loop only. It never raises, and a home that fails draws no warning."""

    def __init__(
        self,
        reactor: Reactor,
        describe: Callable[[], LiveRun],
        on_cancel: Callable[[CancelRequest], None],
    ) -> None:
        self._reactor = reactor
        self._describe = describe
        self._on_cancel = on_cancel
        self._published: LiveRun | None = None
        self._request: CancelRequest | None = None
        self._touched_at = -math.inf
        self._task: Task[None] | None = None
        self._is_over = self._is_hung = False

    def start(self, root: str) -> None:
        """The run has begun to run something."""
        self._task = self._task or self._reactor.start(self._serve(SharedState(root)))

    async def stop(self) -> bool:
        """Returns whether the home answers, and so may be given the report."""
        self._is_over = True
        await self._reactor.until(lambda: not self._task or self._task.done)
        return not self._is_hung

    async def _serve(self, state: SharedState) -> None:
        while not self._is_over:
            due, self._is_hung = self._reactor.after(limits.RUN_LOOKS_EVERY), False
            try:
                request = await self._look(state)
            except OSError as error:
                self._published, self._is_hung = None, isinstance(error, TimeoutError)
                if self._is_hung:  # Not even KILL may end that child, so we make few of them.
                    due = self._reactor.after(limits.LOST_AFTER)
            else:
                if request and request != self._request:
                    self._request = request
                    self._on_cancel(request)
                    continue  # The command is waiting to see that we have heard.
            await self._reactor.until(lambda: self._is_over, due)

    async def _look(self, state: SharedState) -> CancelRequest | None:
        run, began = self._describe(), self._reactor.clock()
        has_changed = run != self._published
        is_touch_due = began >= self._touched_at + limits.SIGN_OF_LIFE_EVERY

        def work(progress: Progress) -> CancelRequest | None:
            progress(state.root)
            if has_changed:
                state.publish(run)
            elif is_touch_due:
                state.touch(run["id"])
            return state.cancel_request(run["id"])

        def deadline() -> float:
            return began + limits.HOME_ANSWERS_WITHIN if self._is_over else math.inf

        request = await run_isolated(self._reactor, work, deadline)
        self._published = run
        if has_changed or is_touch_due:
            self._touched_at = began
        return request
