"""The ways of knowing a step's processes on POSIX, for a keeper, the warden and `reap`."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Any

from ..core.messages import ProcessScan
from .interface import DENIED, SENT, Child, EventLoop, Inheritance, Process, Traces, Tree
from .posix import Posix
from .process_table import FORKS_IN_FLIGHT, ProcessTable

_PIDS_CANNOT_WRAP_WITHIN = 5.0
_MOST_NEW_PIDS = 2000
_MOST_ROUNDS = 100


class PosixTree(Tree):
    """Signals a step's processes. Its subclasses differ in how they list them."""

    def __init__(self, system: Posix, reactor: EventLoop) -> None:
        self._system = system
        self._reactor = reactor
        self._groups: set[int] = set()
        self._notified_groups: dict[int, int] = {}
        """With the pid that was the newest at the time."""
        self._mark: int | None = None
        self._first = 0

    def spawn(self, argv: Sequence[Any], mark: int | None, own_group: bool, **popen: Any) -> Child:
        new_group = self._system.new_group() if own_group else contextlib.nullcontext()
        with new_group as self.group, self._system.marking(mark):
            child = self._reactor.start_child(argv, group=self.group, **popen)
        self._groups.update([self.group] if self.group else [])
        self._mark, self._first = mark, child.pid
        return child

    def _look(self) -> list[Process]:
        """Every process. A hidden one has no known parent, so it counts as our own child."""
        hidden = self._system.hidden_members(self._first, self.group, self._mark)
        ours = (p for p in hidden if p.pid not in self._reactor.helpers)
        return self._system.processes() + [p._replace(parent=os.getpid()) for p in ours]

    async def notify(self, targets: list[Process], others: list[Process], name: str) -> str:
        self.notify_running(targets, others, name)
        self._send(targets, others, "SIGCONT")  # a stopped process cannot run its handler
        return name

    def notify_running(self, targets: list[Process], others: list[Process], name: str) -> None:
        # This comes before the signal, since a child that a handler starts has not been notified.
        newest = self._system.newest_pid() or 0
        self._notified_groups |= dict.fromkeys(self._send(targets, others, name), newest)

    def was_notified_with_group(self, process: Process) -> bool:
        newest = self._notified_groups.get(process.group, 0)
        return 0 <= newest - process.pid < _MOST_NEW_PIDS

    def kill(self, targets: list[Process], others: list[Process]) -> list[Process]:
        self._send(targets, others, "SIGKILL")
        # A signal to a group succeeds if any one member gets it, so ask about each.
        return [p for p in targets if self._system.send_signal(p, "SIGKILL") == DENIED]

    def _send(self, targets: list[Process], others: list[Process], name: str) -> set[int]:
        """Returns the groups that got the signal as a whole."""
        # A process may fork between our look and our signal. Only a signal to its group reaches
        # that child, so we signal every group that holds none of the `others`.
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
        return reached


class AdoptingTree(PosixTree):
    """All that descends from this process, which is a subreaper, except its own helpers."""

    _scan: ProcessScan | None = None

    def prime(self, scan: ProcessScan) -> None:
        self._scan = scan

    def members(self, thorough: bool = False) -> list[Process]:
        if self.is_empty():
            return []
        at, newest = time.monotonic(), self._system.newest_pid()
        pids = None if thorough or self._system.hides_processes else self._candidates(at, newest)
        look = self._look() if pids is None else map(self._system.process, pids)
        table = ProcessTable(filter(None, look))
        found = table.below(os.getpid(), skip=self._reactor.helpers)
        possible = [process.pid for process in found] + table.maybe_unborn(newest)
        self._scan = {"at": at, "newest": newest, "pids": possible}
        return found

    def _candidates(self, now: float, newest: int | None) -> set[int] | None:
        """Only what was ours at the last look, or was born since, can be ours now."""
        last = self._scan
        if not (last and last["newest"] and newest) or now - last["at"] > _PIDS_CANNOT_WRAP_WITHIN:
            return None
        if not 0 <= newest - last["newest"] <= _MOST_NEW_PIDS:
            return None
        return {*last["pids"], *range(last["newest"] + 1, newest + 1)}

    def is_empty(self) -> bool:
        self._reactor.reap()
        return not self._system.has_children()

    def has_neighbours(self) -> bool:
        return bool(self._reactor.helpers)


class RememberedTree(PosixTree):
    """The processes that were seen in the tree or carry its mark, their descendants and groups."""

    track_every = 0.25

    def __init__(self, system: Posix, reactor: EventLoop, traces: Traces) -> None:
        super().__init__(system, reactor)
        self._known = {(pid, start) for pid, start in traces.known if start}
        self._groups = {pid for pid, _ in self._known} | ({traces.group} if traces.group else set())
        self._mark, self._since = traces.mark, traces.since
        self._first = traces.known[0][0] if traces.known else 0
        self._watched: set[int] = set()
        self._has_caught_up = True

    def spawn(self, argv: Sequence[Any], mark: int | None, own_group: bool, **popen: Any) -> Child:
        child = super().spawn(argv, mark, own_group, **popen)
        self._watched |= self._groups
        if process := self._system.process(child.pid):  # It may leave its group at once.
            self._known.add(process.identity)
        return child

    def members(self, thorough: bool = False) -> list[Process]:
        self._reactor.reap()
        newest = self._system.newest_pid()
        # A keeper is in its tool's group while it lends the terminal, and is no member for that.
        found = self.members_in(ProcessTable(p for p in self._look() if p.pid != os.getpid()))
        if self._mark and newest:
            found += (p for p in self._born_since(newest) if p.identity not in self._known)
            self._known.update(process.identity for process in found)
        return found

    def _born_since(self, newest: int) -> list[Process]:
        """The marked processes that a look may have missed, if it began when that pid was newest.

        A process can fork after we list /proc, and exit before we read its mark. Its child has a
        later pid, so we follow the pids until no more have been given out.
        """
        found: list[Process] = []
        done = max(1, newest - FORKS_IN_FLIGHT)
        for _ in range(_MOST_ROUNDS):
            now = self._system.newest_pid() or 0
            self._has_caught_up = now == done
            if now <= done:  # If it is less, the pids have come round, and this look is no proof.
                break
            born = filter(None, map(self._system.process, range(done + 1, now + 1)))
            found += (p for p in born if p.pid != os.getpid() and self._has_mark(p))
            done = now
        return found

    def _has_mark(self, process: Process) -> bool:
        is_young = process.start >= self._since or process.start < 0
        return bool(self._mark and is_young and self._system.has_mark(process, self._mark))

    def members_in(self, table: ProcessTable) -> list[Process]:
        """The members in this look at the process table, which are remembered for the next."""
        known = [process for identity in self._known if (process := table.find(identity))]
        known += filter(self._has_mark, table)
        found = table.families(known)
        # A group's id may pass to a stranger once the group is empty. So a group counts only while
        # it holds a proved member, or while we have watched it without a break since its birth.
        self._groups.update(process.pid for process in found)
        groups = self._watched | ({process.group for process in found} & self._groups)
        found = table.families(found + table.in_groups(groups))
        self._known = {process.identity for process in found}
        self._watched &= {process.group for process in found}
        self._groups &= {number for process in found for number in (process.pid, process.group)}
        return found

    def is_empty(self) -> bool:
        return not self.members() and self._has_caught_up


class InheritedTree(RememberedTree):
    """In the warden, which is a subreaper: the step of a keeper that has died.

    Several keepers may die, and their orphans all become the warden's children. Each tree takes
    those that it can trace to its own step. The others go to the newest tree, whose grace period
    ends last, so that no process is notified twice or killed early. Once a daemon has been spared,
    they may be its user's, and are left for the warden's last sweep to judge.
    """

    def __init__(
        self,
        system: Posix,
        reactor: EventLoop,
        traces: Traces,
        inheritance: Inheritance,
    ) -> None:
        super().__init__(system, reactor, traces)
        self._inheritance = inheritance
        inheritance.trees.append(self)

    def members_in(self, table: ProcessTable) -> list[Process]:
        # Another keeper may have died just before this look, and its end-of-file is still unread.
        # Its orphans would then be in the table with no tree to claim them yet.
        is_heir = self._inheritance.trees[-1] is self and not self._inheritance.has_strangers
        if is_heir and self._inheritance.is_complete():
            others = (t for t in self._inheritance.trees[:-1] if isinstance(t, InheritedTree))
            claimed = {process.identity for tree in others for process in tree.members_in(table)}
            orphans = table.below(os.getpid(), skip=self._reactor.helpers)
            self._known |= {process.identity for process in orphans} - claimed
        return super().members_in(table)

    def is_empty(self) -> bool:
        self._reactor.reap()
        return not self._system.has_children()

    def has_neighbours(self) -> bool:
        inheritance = self._inheritance
        return bool(self._reactor.helpers or inheritance.trees[1:] or inheritance.has_strangers)

    def close(self) -> None:
        self._inheritance.trees.remove(self)
