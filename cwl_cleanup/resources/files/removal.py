"""What the resources on a file system share. The warden ends them, or `reap` does."""

from __future__ import annotations

import contextlib
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import TypedDict

from ...core.loop import Deadline
from ...core.records import KeptOutput
from ...core.report import kept_output
from ...core.states import Resource
from ...system import system
from ...system.deletion import Proof, delete
from ...system.isolated import Progress, ignore_progress, run_isolated
from ..interface import TeardownContext
from . import notes


class Swept(TypedDict):
    """What one pass over the file system did.

    `left` says what could not be removed.
    `kept` takes the place of the findings' entries for the paths in `seen`.
    """

    removed: int
    left: list[str]
    seen: list[str]
    kept: list[KeptOutput]


class Removal(Resource):
    """Files or directories, which one pass in another process finds, removes and confirms gone."""

    last_resort = "removal"

    def __init__(
        self, kind: str, name: str, keys: Collection[str], context: TeardownContext
    ) -> None:
        super().__init__(kind, name, keys)
        self.count = 0
        self._context = context
        self._is_gone = False

    @abstractmethod
    def _sweep(self, swept: Swept, progress: Progress) -> None:
        """Do the work, and note it in `swept`. This runs in a forked child, and may block."""

    async def terminate(self, deadline: Deadline) -> None:
        def sweep(progress: Progress) -> Swept:
            swept: Swept = {"removed": 0, "left": [], "seen": [], "kept": []}
            self._sweep(swept, progress)
            return swept

        self.note("remove")
        swept = await run_isolated(self._context.reactor, sweep)
        self._context.findings.replace_kept(swept["seen"], swept["kept"])
        self.count, self._is_gone = swept["removed"], not swept["left"]
        if swept["left"]:
            self.detail = swept["left"][0]

    async def wait_gone(self, deadline: Deadline) -> bool:
        return self._is_gone


def remove(path: str, proof: Proof, swept: Swept, spare: Callable[[str], object]) -> None:
    """`delete` the path, and note how that went."""
    try:
        swept["removed"] += delete(path, proof, spare)
    except OSError as error:
        swept["left"].append(f"could not remove all of {path} ({error})")


def keep_own(path: str, step: str | None, finished: bool, move_to: str | None) -> KeptOutput:
    """The entry for a directory that is proved to be the run's, after moving it if need be."""
    if move_to:
        moved = os.path.join(os.path.realpath(move_to), f"cwl-cleanup-kept-{os.urandom(6).hex()}")
        with contextlib.suppress(OSError):
            os.rename(path, moved)
            path = moved
    if system.is_nested() and not notes.exists(path):
        with contextlib.suppress(OSError):  # It is listed all the same.
            notes.write(path, notes.Note(step, finished))
    return {
        **kept_output(path, step, system.host_identity()["host"], finished),
        "proof": {"inode": os.lstat(path).st_ino, "unchanged_since": time.time()},
    }


def keep_nested(
    top: str, move_to: str | None, progress: Progress = ignore_progress
) -> list[KeptOutput]:
    """The entries for nested runs' outputs in `top`, a real path that is ours and is to go.

    They become this run's to report and to prune. Remove `top` with `sparing` of them.
    """
    kept = []
    for path, note in notes.find(top, progress):
        with contextlib.suppress(OSError):  # Then `prune` will leave the empty `top`.
            notes.write(path, note._replace(within=top))
        kept.append(keep_own(path, note.step, note.finished, move_to))
    return kept


def sparing(kept: list[KeptOutput], progress: Progress = ignore_progress) -> Callable[[str], bool]:
    """The `spare` for `delete` that leaves these directories and their notes."""
    paths = {path for entry in kept for path in (entry["path"], notes.path_of(entry["path"]))}

    def spare(path: str) -> bool:
        progress(path)
        return path in paths

    return spare
