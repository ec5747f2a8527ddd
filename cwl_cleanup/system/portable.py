"""macOS and the BSDs, for every process.

They have no subreaper, so a step is its process group and what was seen below it.
"""

from __future__ import annotations

import os

from .by_psutil import ByPsutil
from .interface import EventLoop, Traces, Tree
from .posix import Posix
from .posix_trees import RememberedTree


class Portable(ByPsutil, Posix):
    """The back end that needs nothing beyond POSIX and psutil."""

    name = "portable POSIX"
    guarantee = (
        "weaker: a child that leaves its process group and loses its parent before it is ever "
        "seen may escape"
    )

    def _group(self, pid: int) -> int:
        return os.getpgid(pid)

    def _session(self, pid: int) -> int:
        return os.getsid(pid)

    def new_tree(self, reactor: EventLoop) -> Tree:
        return RememberedTree(self, reactor, Traces(()))

    def orphaned_tree(self, reactor: EventLoop, traces: Traces) -> Tree:
        return RememberedTree(self, reactor, traces)
