"""Who descends from whom, in one look at the process table. Every process uses this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from .interface import Process

FORKS_IN_FLIGHT = 16
"""So many of the newest pids may belong to forks that the process table does not show yet."""


class ProcessTable:
    """An index of processes by pid and by parent. It never looks at the system again."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._by_pid: dict[int, Process] = {}
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        for process in processes:
            self._by_pid[process.pid] = process
            self._children[process.parent].append(process)

    def __iter__(self) -> Iterator[Process]:
        return iter(self._by_pid.values())

    def find(self, identity: Sequence[int]) -> Process | None:
        """The process, unless it was gone or its pid had passed to another."""
        process = self._by_pid.get(identity[0])
        return process if process and process.start == identity[1] else None

    def below(self, pid: int, skip: Container[int] = ()) -> list[Process]:
        """The descendants of `pid`, without the branches that start at the pids in `skip`."""
        return self.families([child for child in self._children[pid] if child.pid not in skip])

    def families(self, roots: Iterable[Process]) -> list[Process]:
        """The roots and their descendants, parents before children."""
        found = {root.pid: root for root in roots}
        pending = list(found.values())
        while pending:
            parent = pending.pop()
            for child in self._children[parent.pid]:
                # The table is not read in one instant. We may read a child, then its parent exits,
                # and a stranger has that pid when we get to it. That stranger is the younger.
                if child.pid not in found and child.start >= parent.start:
                    found[child.pid] = child
                    pending.append(child)
        ordered = [process for process in found.values() if process.parent not in found]
        for parent in ordered:
            ordered += (child for child in self._children[parent.pid] if child.pid in found)
        return ordered

    def in_groups(self, groups: Container[int]) -> list[Process]:
        """The members of these process groups."""
        return [process for process in self._by_pid.values() if process.group in groups]

    def maybe_unborn(self, newest: int | None) -> list[int]:
        """The pids that a later look must try again, if this one began when that pid was newest."""
        latest = range(max(2, newest - FORKS_IN_FLIGHT), newest + 1) if newest else ()
        return [pid for pid in latest if pid not in self._by_pid]
