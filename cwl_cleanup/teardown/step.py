"""Ending one step: its processes, its containers, then its teardown command.

The step's keeper does this. So does the warden if that keeper is killed, and `reap` if both are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from ..core.loop import Deadline
from ..core.records import allowance
from ..core.report import Findings
from ..core.states import UNCONFIRMED, Resource, end
from ..core.validation import Json
from ..resources.commands import Command
from ..resources.containers import adopted, clients
from ..resources.containers.container import Containers, OwnContainer
from ..resources.containers.engine import Engine, Share
from ..resources.directories import holds_anything
from ..resources.processes.roles import ENGINE, SPARED
from ..resources.processes.tree import Processes
from ..system import system
from ..system.interface import Identity, Process, Tree
from ..system.process_table import Lineage
from ..system.reactor import Reactor

_MOST_RECORDED = 500


class StepEnding:
    def __init__(
        self,
        reactor: Reactor,
        tree: Tree,
        step: Json,
        env: Mapping[str, str] | None,
        save: Callable[[], None],
        share: Share | None = None,
    ) -> None:
        """`save` stores `step`, which this changes so that a successor could take over."""
        self.findings = Findings()
        self.left_alone: set[Identity] = set()
        self.client_exited_cleanly = False
        self.complaint = ""
        """What a failed teardown command wrote to stderr: for the log, never the registry."""
        self._reactor = reactor
        self._tree = tree
        self._step = step
        self._env = env
        self._save = save
        self._share = share
        self._claimed: set[object] = set()
        self._processes = self._new_sweep(last=False)

    @functools.cached_property
    def _host(self) -> str:
        return str(system.place()["host"])  # most steps end with nothing to report

    def look(self) -> list[Process]:
        """The processes that we would have to end. They go on record, in case we are killed."""
        roles = self._processes.survey()
        left = list(dict.fromkeys(self._processes.remaining + roles[ENGINE]))
        self._record(left)
        return left

    def _record(self, processes: list[Process]) -> None:
        known = self._step["processes"]
        if any(list(process.identity) not in known for process in processes[:_MOST_RECORDED]):
            others = [list(p.identity) for p in processes[:_MOST_RECORDED]]
            self._step["processes"] = known[:1] + [p for p in others if p not in known[:1]]
            self._save()

    async def run(self, grace: Deadline, unfinished: bool) -> Findings:
        self._processes = self._new_sweep(last=False)
        self._processes.survey()
        # Of a step cut short we also report what left by itself, except the engine's own processes.
        expected = "container" if self._step["container"] else "process"
        first = [self._processes, *self._containers(late=False)]
        self._processes.wake_the_unnotified()
        await self._end(first, grace, expected if unfinished else None)
        if self._step["container"] or self._step["adopted"] or self._processes.roles[ENGINE]:
            # Nothing can start a client any more, so this second look is the last.
            self._processes.survey()
            await self._end(self._containers(late=True), grace)
            await self._sweep()
        if teardown := self._step["teardown"]:
            self._step["teardown"] = None  # at most once, even if we are killed half-way through
            self._save()
            command = Command(self._reactor, "teardown", teardown["argv"], teardown["timeout"])
            await self._end([command.within(self._env, self._step["directory"])], grace)
            self.complaint = command.complaint
            await self._sweep()
        self._report_the_rest(unfinished)
        return self.findings

    def _new_sweep(self, last: bool) -> Processes:
        return Processes(self._reactor, self._tree, self._step, self.left_alone, last)

    async def _sweep(self) -> None:
        if self._processes.state != UNCONFIRMED:
            self._processes = self._new_sweep(last=True)
            await self._end([self._processes], self._reactor.after(2))

    async def _end(
        self, resources: list[Resource], grace: Deadline, expected: str | None = None
    ) -> None:
        await self._reactor.together(end(r, self._reactor, grace) for r in resources)
        for resource in resources:
            was_pressed = resource.count and len(resource.events) > 1
            if was_pressed or resource.state == UNCONFIRMED or resource.kind == expected:
                self.findings.resources.append(resource.outcome(self._host, self._step["name"]))
            if isinstance(resource, adopted.Adopted):
                self.left_alone.update(resource.left_alone)
                self._spare("container", resource.strangers, "not proved to be this step's")

    def _containers(self, late: bool) -> list[Resource]:
        found: list[Containers] = []
        engine_processes = self._processes.roles[ENGINE]
        lineage, pids = Lineage(engine_processes), {p.pid for p in engine_processes}
        tops = {p: system.command_line(p) for p in engine_processes if p.parent not in pids}
        signal = self._step["signal"] or "SIGTERM"

        own = self._step["container"]
        ours = [p for p, argv in tops.items() if own and clients.runs(argv, own)]
        if own and (ours or late) and self._claim("own"):
            engine = Engine(self._reactor, own["engine"], self._env, own["site"], self._share)
            found.append(OwnContainer(engine, signal, ours, own, self.client_exited_cleanly))
        for record in self._step["adopted"] if self._claim("recorded") else []:
            engine = Engine(self._reactor, record["engine"], self._env, record["site"])
            found.append(adopted.Adopted(engine, signal, record))
        for top, argv in tops.items():
            # A monitor that outlives the clients is a detached container's.
            client = clients.parse(argv) or (clients.parse_monitor(argv) if late else None)
            is_ours = top in ours or (own and own["name"] in argv)
            if client and not is_ours and self._claim(top.identity):
                family = lineage.families([top])
                found.append(
                    adopted.adopt(
                        self._reactor, client, family, self._step, self._tree.members, self._save
                    )
                )
        return list(found)

    def _claim(self, key: object) -> bool:
        is_new = key not in self._claimed
        self._claimed.add(key)
        return is_new

    def _spare(self, kind: str, names: list[str], why: str) -> None:
        where = {"step": self._step["name"], "host": self._host}
        self.findings.spared += ({"kind": kind, "name": n, "why": why, **where} for n in names)

    def _report_the_rest(self, unfinished: bool) -> None:
        spared = self._processes.roles[SPARED]
        pids = {process.pid for process in spared}
        daemons = [p for p in spared if p.parent not in pids and p.identity not in self.left_alone]
        self._spare("process", [process.name for process in daemons], "a shared daemon")
        self.left_alone.update(process.identity for process in spared + self._processes.remaining)
        self._record(self._processes.remaining)
        directory = self._step["directory"]
        if unfinished and directory and holds_anything(directory):
            self.findings.kept.append(directory)


def longest_ending(step: Json, grace: float | None) -> float:
    """By when a keeper that is not stuck will have reported, whatever engines and helpers do."""
    return allowance(step, grace) + 45
