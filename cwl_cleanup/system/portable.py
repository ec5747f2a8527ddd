"""macOS and the BSDs: no subreaper, so a step is its process group and what was seen below it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .by_psutil import ByPsutil
from .interface import Tree
from .posix import Posix
from .posix_trees import RememberedTree

if TYPE_CHECKING:
    from .reactor import Reactor


class Portable(ByPsutil, Posix):
    name = "portable POSIX"
    guarantee = (
        "weaker: a child that leaves its process group and loses its parent before it is ever "
        "seen may escape"
    )

    def _group(self, pid: int) -> int:
        return os.getpgid(pid)

    def new_tree(self, reactor: Reactor) -> Tree:
        return RememberedTree(self, reactor, ())

    def orphaned_tree(self, reactor: Reactor, known: Sequence[Sequence[int]]) -> Tree:
        return RememberedTree(self, reactor, known)
