"""A keeper's look at the process table builds on its last one, and must lose no process by that."""

import os
import sys
from types import SimpleNamespace

import pytest

if sys.platform == "win32":
    pytest.skip("a job object lists its own members", allow_module_level=True)

from cwl_cleanup.system.interface import Process
from cwl_cleanup.system.posix_trees import AdoptingTree


class Table:
    """Stands in for the kernel, which cannot be made to hold a fork half done."""

    hides_processes = False

    def __init__(self, newest, parents):
        self.newest, self.parents, self.read = newest, parents, set()

    def process(self, pid):
        self.read.add(pid)
        return Process(pid, 1, self.parents[pid], pid, "", 0, 0) if pid in self.parents else None

    def processes(self):
        return [self.process(pid) for pid in self.parents]

    def newest_pid(self):
        return self.newest

    def hidden_members(self, *_):
        return []

    def has_children(self):
        return True


def test_a_fork_in_flight_is_found_later_and_a_stranger_is_not_read_again():
    tool = os.getpid() + 100
    in_flight, stranger, later = tool + 1, tool + 2, tool + 3
    table = Table(newest=stranger, parents={tool: os.getpid(), stranger: 1})
    tree = AdoptingTree(table, SimpleNamespace(helpers=set(), reap=lambda: None))
    assert [process.pid for process in tree.members()] == [tool]

    table.parents |= {in_flight: tool, later: in_flight}
    table.newest, table.read = later, set()
    assert [process.pid for process in tree.members()] == [tool, in_flight, later]
    assert stranger not in table.read
