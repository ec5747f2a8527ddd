"""In the runner: puts a final output under its name whole, or not at all.

A copy is made under a hidden name beside its target, and renamed when it is complete. Its source
is removed only after that, so whenever we are killed, one whole copy exists.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..client.interrupts import uninterruptible
from ..client.run import Registration, Run
from ..resources.files import directories
from ..system.deletion import Proof


class Transfer(NamedTuple):
    """A file or a directory that is to take the place of `target`. Both paths are real paths."""

    source: str
    target: str
    is_move: bool


class Delivery:
    """One workflow's outputs on their way. It blocks, and only one thread may use it.

    Unless `finish` is reached, the warden removes the partial copies when the run ends.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._prefix = f".cwl-cleanup-partial-{os.urandom(6).hex()}-"
        self._drafts: list[str] = []
        self._registered: dict[str, Registration] = {}

    def draft_in(self, directory: str) -> str:
        """A new hidden name there, which is registered for removal."""
        if directory not in self._registered:
            record = directories.new_record(os.path.join(directory, self._prefix))
            self._registered[directory] = self._run.register(record)
        self._drafts.append(os.path.join(directory, f"{self._prefix}{len(self._drafts)}"))
        return self._drafts[-1]

    def deliver(self, transfers: Sequence[Transfer]) -> None:
        """Make all the copies, and then all the renames. Raises OSError or `Cancelled`."""
        drafts = {t: self._copy(t) for t in transfers if not _can_rename(t)}
        self._run.check()
        for old in self._rename_all(transfers, drafts):
            self._run.delete(old, Proof.AS_STOCK)

    def remove_drafts(self) -> None:
        """After a failure: remove the partial copies now, without waiting for the warden."""
        for draft in self._drafts:
            self._run.delete(draft, Proof.OWN_DIRECTORY)

    def finish(self) -> None:
        """Every output is in place, and no draft is left."""
        while self._registered:
            self._registered.popitem()[1].release()

    def _copy(self, transfer: Transfer) -> str:
        draft = self.draft_in(os.path.dirname(transfer.target))
        if os.path.isdir(transfer.source) and not os.path.islink(transfer.source):
            shutil.copytree(transfer.source, draft, symlinks=transfer.is_move)
        else:
            shutil.copy2(transfer.source, draft, follow_symlinks=False)
        return draft

    @uninterruptible
    def _rename_all(self, transfers: Sequence[Transfer], drafts: dict[Transfer, str]) -> list[str]:
        """Returns what is no longer needed: the sources that were moved, and what was replaced."""
        unneeded = []
        for transfer in transfers:
            if transfer not in drafts:
                with contextlib.suppress(OSError):  # A quota or a bind mount can forbid it.
                    os.rename(transfer.source, transfer.target)
                    continue
            draft = drafts.get(transfer) or self._copy(transfer)
            if os.path.isdir(draft) and os.path.lexists(transfer.target) and not transfer.is_move:
                unneeded.append(self._swap(draft, transfer.target))
            else:
                os.rename(draft, transfer.target)
            unneeded += [transfer.source] * transfer.is_move
        return unneeded

    def _swap(self, draft: str, target: str) -> str:
        # A rename cannot replace a directory. If we are killed between these two, the earlier
        # result must not be under a name that the warden removes.
        earlier = os.path.join(os.path.dirname(target), f"earlier-result-{os.urandom(4).hex()}")
        os.rename(target, earlier)
        os.rename(draft, target)
        old = self.draft_in(os.path.dirname(target))
        os.rename(earlier, old)
        return old


def _can_rename(transfer: Transfer) -> bool:
    directory = os.path.dirname(transfer.target)
    return transfer.is_move and os.lstat(transfer.source).st_dev == os.stat(directory).st_dev


def is_replaceable(target: str) -> bool:
    """False for a device, a pipe, or a file in a directory that we may not change."""
    is_plain = not os.path.exists(target) or os.path.isfile(target) or os.path.isdir(target)
    return is_plain and os.access(os.path.dirname(target), os.W_OK)


def merging(source: str, target: str, may_move: Callable[[str], bool]) -> Iterator[Transfer]:
    """The transfers that bring `source` to `target`. A moved directory joins one that is there."""
    source, target = os.path.realpath(source), os.path.realpath(target)
    if source == target:
        return
    is_move = may_move(source)
    if not os.path.isdir(target):
        yield Transfer(source, target, is_move)
    elif not os.path.isdir(source):
        yield Transfer(source, os.path.join(target, os.path.basename(source)), is_move)
    elif is_move:
        for name in os.listdir(source):
            yield from merging(os.path.join(source, name), os.path.join(target, name), may_move)
    else:
        yield Transfer(source, target, is_move)
