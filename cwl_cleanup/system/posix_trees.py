"""The two ways of knowing a step's processes on POSIX: adopt them, or remember them."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.validation import Json
from .interface import DENIED, SENT, Child, Platform, Process, Tree
from .process_table import Lineage

if TYPE_CHECKING:
    from .reactor import Reactor

_PIDS_CANNOT_WRAP_WITHIN = 5.0
_MOST_NEW_PIDS = 2000
_FORKS_IN_FLIGHT = 16


class PosixTree(Tree):
    def __init__(self, system: Platform, reactor: Reactor) -> None:
        self._system = system
        self._reactor = reactor
        self._groups: set[int] = set()

    def spawn(self, argv: Sequence[Any], **popen: Any) -> Child:
        child = self._reactor.start_child(argv, **popen)
        self._groups.add(child.pid)
        return child

    async def notify(self, targets: list[Process], others: list[Process], name: str) -> str:
        self._send(targets, others, name)
        self._send(targets, others, "SIGCONT")  # a stopped process cannot run its handler
        return name

    def kill(self, targets: list[Process], others: list[Process]) -> list[Process]:
        self._send(targets, others, "SIGKILL")
        # A signal to a group succeeds if any one member gets it, so ask about each.
        return [p for p in targets if self._system.send_signal(p, "SIGKILL") == DENIED]

    def _send(self, targets: list[Process], others: list[Process], name: str) -> None:
        # By group where we may, since that also reaches a child forked after we looked.
        ours = self._groups | {process.pid for process in targets}
        whole = ours - {process.group for process in others}
        reached = set()
        for process in targets:
            if process.group in reached:
                now = self._system.find(process.identity)
                if now is None or now.group == process.group:
                    continue
            elif process.group in whole and self._system.send_signal(process, name, True) == SENT:
                reached.add(process.group)
                continue
            self._system.send_signal(process, name)


class AdoptingTree(PosixTree):
    """All that descends from this process, which is a subreaper, except its own helpers."""

    _sighting: Json | None = None

    def prime(self, sighting: Json) -> None:
        self._sighting = sighting

    def members(self, thorough: bool = False) -> list[Process]:
        if self.is_empty():
            return []
        at, newest = time.monotonic(), self._system.newest_pid()
        pids = None if thorough else self._candidates(at, newest)
        table = self._system.processes() if pids is None else map(self._system.process, pids)
        found = Lineage(filter(None, table)).below(os.getpid(), skip=self._reactor.helpers)
        self._sighting = {"at": at, "newest": newest, "pids": [process.pid for process in found]}
        return found

    def _candidates(self, now: float, newest: int | None) -> set[int] | None:
        """Only what was ours at the last look, or was born since, can be ours now."""
        last = self._sighting
        if not (last and last["newest"] and newest) or now - last["at"] > _PIDS_CANNOT_WRAP_WITHIN:
            return None
        if not 0 <= newest - last["newest"] <= _MOST_NEW_PIDS:
            return None
        return {*last["pids"], *range(max(2, last["newest"] - _FORKS_IN_FLIGHT), newest + 1)}

    def is_empty(self) -> bool:
        self._reactor.reap()
        return not self._system.has_children()


class RememberedTree(PosixTree):
    """The processes once seen in the tree, their descendants, and the groups that they lead."""

    track_every = 0.25

    def __init__(self, system: Platform, reactor: Reactor, known: Sequence[Sequence[int]]) -> None:
        super().__init__(system, reactor)
        self._known = {(pid, start) for pid, start in known}
        self._groups = {pid for pid, _ in self._known}
        self._watched: set[int] = set()

    def spawn(self, argv: Sequence[Any], **popen: Any) -> Child:
        child = super().spawn(argv, **popen)
        self._watched.add(child.pid)
        return child

    def members(self, thorough: bool = False) -> list[Process]:
        self._reactor.reap()
        # A keeper is in its tool's group while it lends the terminal, and is no member for that.
        lineage = Lineage(p for p in self._system.processes() if p.pid != os.getpid())
        known = [process for identity in self._known if (process := lineage.find(identity))]
        found = lineage.families(known)
        # A group's id may pass to a stranger once the group is empty. So a group counts only while
        # it holds a proved member, or while we have watched it without a break since its birth.
        self._groups.update(process.pid for process in found)
        groups = self._watched | ({process.group for process in found} & self._groups)
        found = lineage.families(found + lineage.in_groups(groups))
        self._known = {process.identity for process in found}
        self._watched &= {process.group for process in found}
        self._groups &= {number for process in found for number in (process.pid, process.group)}
        return found

    def is_empty(self) -> bool:
        return not self.members()
