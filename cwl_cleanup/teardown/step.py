"""Ending one step: its processes, all else that it holds, then its teardown command.

The step's keeper does this. So does the warden if that keeper is killed, and `reap` if both are.
"""

from __future__ import annotations

import functools
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from ..core import verdict
from ..core.loop import Deadline
from ..core.records import FindingsRecord, StepRecord
from ..core.report import Findings
from ..core.settings import Settings
from ..core.states import Grace, Resource, end
from ..core.steps import StepSpec
from ..resources import handed_over, notice
from ..resources.commands import Command
from ..resources.containers import adopted
from ..resources.containers.engine import Share
from ..resources.interface import StepResource
from ..resources.notice import OutsideSignal
from ..resources.processes import daemons
from ..resources.processes.roles import ENGINE
from ..resources.processes.tree import Processes
from ..system.interface import Identity, Process, Tree
from ..system.reactor import Reactor
from .step_resources import StepResources

_MOST_RECORDED = 500

Save = Callable[[FindingsRecord | None], None]
"""Stores the step's record in its keeper's entry, with the findings once there are any."""


class StillRunning(NamedTuple):
    """The processes in a step's tree that matter to its outputs."""

    ours: list[Process]
    """Those that may be at work for the step."""
    spared_writers: list[Process]
    """The spared ones that may write its outputs."""
    job_starters: list[Process]
    """The spared ones that write nothing themselves, but may be about to start one that does."""


def must_be_stored(findings: FindingsRecord) -> bool:
    """Whether whoever ends the run needs these findings, even if every process of ours dies."""
    return bool(findings["kept"] or verdict.unproved(findings["resources"]))


async def sweep(
    reactor: Reactor,
    tree: Tree,
    name: str,
    spare: Sequence[str],
    left: Set[Identity] = frozenset(),
) -> FindingsRecord:
    """End processes of the named run that belong to no step. Its steps have named those `left`."""
    step = StepSpec.helper(Settings())._replace(name=name, spare=spare).to_record(0, "leftovers")
    teardown = StepTeardown(reactor, tree, step, None, lambda findings: None)
    teardown.leave(left)
    return await teardown.run(reactor.after(1), unfinished=False)


class StepTeardown:
    """Ends what is in one step's tree and record, and nothing else. It runs on the event loop.

    It adds what it learns to `step` and saves that at once, so that a successor could take over.
    """

    def __init__(
        self,
        reactor: Reactor,
        tree: Tree,
        step: StepRecord,
        env: Mapping[str, str] | None,
        save: Save,
        share: Share | None = None,
    ) -> None:
        """`env` is the tool's environment, for the engine and the teardown command."""
        self.left_alone: set[Identity] = set()
        """The processes that stay: spared, or beyond our power."""
        self.client_exited_cleanly = False
        self.exit_status: int | None = None
        """That of the step's command, if it exited before the teardown began."""
        self.outside: OutsideSignal | None = None
        self.notified: list[Process] = []
        """Those that the keeper has sent the notify signal before this teardown."""
        self.command_stderr = ""
        """What a failed teardown command said: for the log, never the registry."""
        self._findings = Findings()
        self._host = socket.gethostname()
        self._reactor = reactor
        self._tree = tree
        self._step = step
        self._env = env
        self._save = save
        self._resources = StepResources(
            reactor, tree, step, env, functools.partial(save, None), share
        )
        self._is_resumed = "notice" in step
        self._processes = self._new_sweep(is_last=False)

    def leave(self, processes: Set[Identity]) -> None:
        """Treat them as shared daemons, but for naming them, which the caller has done."""
        if processes:
            self.left_alone |= processes
            self._step["daemons"] = [*self._step.get("daemons", ()), *map(list, processes)]

    def look(self) -> StillRunning:
        """Scan the tree. The step's own processes go on record, in case we are killed."""
        roles = self._processes.scan()
        left = list(dict.fromkeys(self._processes.living + roles[ENGINE]))
        self._record(left)
        if (work := handed_over.among(left, self._step)) != self._step.get("handed_over", []):
            self._step["handed_over"] = work
            self._save(None)
        # An agent works only for its clients, so waiting for it would just slow every such step.
        left = [p for p in left if not daemons.is_private_agent(p, self._step)]
        spared = self._processes.spared
        writers = [p for p, why in spared.items() if daemons.may_write_outputs(p, why)]
        return StillRunning(left, writers, list(filter(daemons.may_start_jobs, spared)))

    async def run(self, grace: Deadline, unfinished: bool) -> FindingsRecord:
        """End the step, and save the findings if they `must_be_stored`. It never raises.

        `unfinished` says that the step was cut short, so that its output directory is to be kept.
        """
        try:
            await self._end_everything(grace, unfinished)
            self._report_survivors()
        except Exception as error:
            why = f"its teardown failed: {error!r}"
            self._findings.resources.append(
                verdict.unconfirmed_outcome(
                    "process", self._step["program"], self._host, why, self._step["name"]
                )
            )
        directory = self._step["directory"]
        if unfinished and directory:
            self._findings.keep(directory, self._step["name"], self._host)
        findings = self._findings.to_record()
        if must_be_stored(findings):
            self._save(findings)
        return findings

    async def _end_everything(self, grace: Deadline, unfinished: bool) -> None:
        self._record_grace(grace)
        self._processes = self._new_sweep(is_last=False)
        self._processes.outside, self._processes.is_resumed = self.outside, self._is_resumed
        self._processes.count_as_notified(self.notified)
        self._processes.scan()
        # Of a step cut short we also report what left by itself, except the engine's own processes.
        expected = "container" if self._step["container"] else "process"
        living = self._processes.living
        first = [*self._launches(), self._processes, *self._containers(late=False)]
        first += self._resources.jobs(living)
        builds = self._resources.builds(living)
        self._name_handed_over(living, unfinished)
        # A step that finishes may leave shared memory on purpose, for the next to use.
        was_cut_short = unfinished or "shared_memory" in self._step
        memory = self._resources.shared_memory(living) if was_cut_short else []
        self._processes.continue_unnotified()
        if len(first) > 1 and not self._is_resumed:
            self._save(None)  # Otherwise the record is saved with the first signal to a process.
        await self._end(first, grace, expected if unfinished else None)
        if self._step["container"] or self._step["adopted"] or self._processes.roles[ENGINE]:
            # A process may have started a client after our first look, and before it was ended.
            # Now nothing can start one any more, so this second look is the last.
            self._processes.scan()
            await self._end([*self._launches(), *self._containers(late=True)], grace)
            await self._sweep()
        if builds:
            await self._end(builds, grace, expected="container")
        if program := self._step.pop("running_teardown", None):
            why = "the process that ran it was killed, and it is never run twice"
            self._findings.resources.append(
                verdict.unconfirmed_outcome(
                    "teardown", program, self._host, why, self._step["name"]
                )
            )
        if teardown := self._step["teardown"]:
            self._step["teardown"] = None  # At most once, even if we are killed half-way through.
            self._step["running_teardown"] = os.path.basename(teardown["argv"][0])
            self._save(None)
            argv, timeout = teardown["argv"], teardown["timeout"]
            command = Command(
                self._reactor, "teardown", argv, timeout, self._env, self._step["directory"]
            )
            await self._end([command], grace)
            del self._step["running_teardown"]
            if command.state == "gone":  # Otherwise the entry is saved with the findings.
                self._save(None)
            self.command_stderr = command.stderr
            await self._sweep()
        if memory:  # Last, so that the teardown command can release it in the tool's own way.
            await self._end(memory, grace)

    def _name_handed_over(self, living: list[Process], unfinished: bool) -> None:
        seen = self._step.get("handed_over", []) if unfinished else []
        found = seen + [work for work in handed_over.among(living, self._step) if work not in seen]
        if found:
            self._step["handed_over"] = found
        if unfinished and any(map(handed_over.is_asking, living)):
            self._step["was_asking"] = True
            self._save(None)
        for work in found:
            self._spare(work["kind"], [work["name"]], handed_over.WHY, work["host"])

    def _record_grace(self, grace: Deadline) -> None:
        """Whoever takes over from us goes on with the same grace period.

        This comes before anything that may save the step, so that no successor finds it unset.
        """
        if not self._is_resumed:
            self._step["notice"] = notice.new_record(max(0, grace() - self._reactor.clock()))
        elif isinstance(grace, Grace):
            grace.end_within(self._step["notice"]["until"] - time.time())

    def _record(self, processes: list[Process]) -> None:
        known = self._step["processes"]
        if any(list(process.identity) not in known for process in processes[:_MOST_RECORDED]):
            others = [list(p.identity) for p in processes[:_MOST_RECORDED]]
            self._step["processes"] = known[:1] + [p for p in others if p not in known[:1]]
            self._save(None)

    def _new_sweep(self, is_last: bool) -> Processes:
        save = functools.partial(self._save, None)
        return Processes(self._reactor, self._tree, self._step, is_last, save)

    async def _sweep(self) -> None:
        if self._processes.state != "unconfirmed":
            self._processes = self._new_sweep(is_last=True)
            await self._end([self._processes], self._reactor.after(2))

    async def _end(
        self, resources: list[Resource], grace: Deadline, expected: str | None = None
    ) -> None:
        await self._reactor.together(end(r, self._reactor, grace) for r in resources)
        for resource in resources:
            is_found = isinstance(resource, StepResource)
            was_signalled = resource.count and len(resource.events) > 1
            is_expected = resource.kind == expected and (resource.count or not is_found)
            if was_signalled or resource.state != "gone" or is_expected:
                self._findings.resources.append(resource.outcome(self._host, self._step["name"]))
            if isinstance(resource, adopted.Adopted):
                self.leave(resource.left_alone)
                self._spare("container", resource.unproved, "not proved to be this step's")
            elif isinstance(resource, StepResource):
                for name, why in resource.spared.items():
                    self._spare(resource.kind, [name], why)

    def _launches(self) -> list[Resource]:
        return self._resources.launches([*self._processes.living, *self._processes.roles[ENGINE]])

    def _containers(self, late: bool) -> list[Resource]:
        # From 125 up, the status is the client's own, or that of a signal that may have been its.
        saw_exit = self.exit_status is not None and 0 <= self.exit_status < 125
        engine_processes = self._processes.roles[ENGINE]
        found = self._resources.containers(
            engine_processes, late, self.client_exited_cleanly, saw_exit
        )
        for resource in found:
            resource.was_notified = self._is_resumed
            resource.cancel_signal = self.outside.name if self.outside else None
        return found

    def _spare(self, kind: str, names: list[str], why: str, host: str | None = None) -> None:
        step, host = self._step["name"], host or self._host
        self._findings.spared += (
            {"kind": kind, "name": name, "why": why, "step": step, "host": host} for name in names
        )

    def _report_survivors(self) -> None:
        spared = self._processes.spared
        pids = {process.pid for process in spared}
        for process, why in spared.items():
            if process.parent not in pids and process.identity not in self.left_alone:
                self._spare("process", [process.name], why)
        self.left_alone.update(p.identity for p in (*spared, *self._processes.living))
        self._record(self._processes.living)
