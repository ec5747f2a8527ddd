"""Who descends from whom, in one look at the process table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from .interface import Process


class Lineage:
    def __init__(self, processes: Iterable[Process]) -> None:
        self._by_pid: dict[int, Process] = {}
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        for process in processes:
            self._by_pid[process.pid] = process
            self._children[process.parent].append(process)

    def find(self, identity: Sequence[int]) -> Process | None:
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
                # The table is not read in one instant: a parent's pid may since have been reused.
                if child.pid not in found and child.start >= parent.start:
                    found[child.pid] = child
                    pending.append(child)
        ordered = [process for process in found.values() if process.parent not in found]
        for parent in ordered:
            ordered += (child for child in self._children[parent.pid] if child.pid in found)
        return ordered

    def in_groups(self, groups: Container[int]) -> list[Process]:
        return [process for process in self._by_pid.values() if process.group in groups]
