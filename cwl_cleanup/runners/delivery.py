"""In the runner: the copies that bring a workflow's outputs to `--outdir`.

The runner's own code decides what goes where, and what it replaces. We stand in for its `shutil`
only to copy a file by way of a draft, and to keep a journal of what is half-done. A directory is
never a draft: the runner could rename it into place when the warden had removed half of it.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ..client import context
from ..client.run import Registration, Run
from ..core.records import TornOutput
from ..resources.files.deliveries import DRAFT_PREFIX, DeliveryRecord, Note
from ..system.deletion import Proof, delete
from .module_proxy import ModuleProxy

Copy = Callable[[str, str], object]
Locate = Callable[[str | None, str], TornOutput | None]
"""Given a file's source, if that is known, and its target: the directory output that it is in."""

_current: ContextVar[Delivery | None] = ContextVar("cwl_cleanup delivery", default=None)


def current() -> Delivery | None:
    """The delivery that this thread is making."""
    delivery = _current.get()
    return delivery if delivery and delivery.run is context.current() else None


def patch_shutil(module: ModuleType) -> None:
    """During a delivery, this module's copies and moves become the delivery's."""

    def choose(name: str, stock: Any) -> Any:
        if delivery := current():
            if name in ("copy", "copy2", "copyfile"):
                return functools.partial(delivery.copy_file, stock)
            return {"move": delivery.move, "copytree": delivery.copy_tree}.get(name, stock)
        return stock

    vars(module)["shutil"] = ModuleProxy(shutil, choose)


@contextlib.contextmanager
def delivering(run: Run, locate: Locate | None = None) -> Iterator[Delivery]:
    """Unless the block ends by itself, the warden removes the draft and names what is torn."""
    delivery = Delivery(run, locate)
    token = _current.set(delivery)
    try:
        yield delivery
    except Exception:
        run.check()  # Otherwise it is the runner's own error, and the runner reports it.
        delivery.finish()
        raise
    else:
        delivery.finish()
    finally:
        _current.reset(token)
        delivery.close()


def output_of(target: str, outdir: str) -> str | None:
    """The directory directly in `outdir` that `target` is somewhere inside, if there is one."""
    inside = os.path.join(outdir, "")
    name, separator, _ = target.removeprefix(inside).partition(os.sep)
    return inside + name if target.startswith(inside) and separator else None


class Delivery:
    """One workflow's outputs on their way. It blocks, and only one thread may use it.

    After a forced exit this thread runs on beside the warden. So it looks for a cancel before it
    renames a draft or removes a source, and what the warden reads in the journal stays true.
    """

    def __init__(self, run: Run, locate: Locate | None) -> None:
        """Without `locate`, the caller says which directory it is at, with `fill`."""
        self.run = run
        self._locate = locate
        self._draft_name = DRAFT_PREFIX + os.urandom(6).hex()
        self._directory: TornOutput | None = None
        self._registration: Registration | None = None
        self._journal: int | None = None
        self._noted: Note | None = None

    def fill(self, directory: TornOutput | None) -> None:
        """Until the next call, this output is incomplete, as soon as it exists."""
        if directory != self._directory:
            self._directory = directory
            if directory and os.path.lexists(directory["path"]):
                self._note()
            elif self._registration:
                self._write({"draft": None, "torn": []})

    def note_draft(self, draft: str, target: str) -> None:
        """The runner is about to make a draft of its own, and would leave it after a cancel."""
        self._on_file(None, target)
        self._note(draft)

    def move(self, source: str, target: str) -> None:
        """`shutil.move`, which would not say when it turns from copying a tree to removing it."""
        self.run.check()
        self._on_file(source, target)
        if not os.path.isdir(source) or os.path.islink(source) or os.path.lexists(target):
            shutil.move(source, target, self._copy2)
            return
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno == errno.EINVAL:  # The target is inside the source.
                raise
            self.copy_tree(source, target, symlinks=True)
            if self._directory and self._directory["source"] == source:
                self.fill({**self._directory, "whole": "path"})
            delete(source, Proof.AS_STOCK, spare=lambda path: self.run.check())

    def copy_tree(self, source: str, target: str, **options: Any) -> None:
        """`shutil.copytree`."""
        self._note()
        shutil.copytree(source, target, copy_function=self._copy2, **options)
        self.run.check()

    def copy_file(self, copy: Copy, source: str, target: str) -> None:
        """What `copy` does. If a draft fails, `copy` itself gives the result or the error."""
        if copy is not shutil.copyfile and os.path.isdir(target):
            target = os.path.join(target, os.path.basename(source))
        if os.path.exists(target) and os.path.samefile(source, target):
            copy(source, target)  # It raises the error by which Toil knows that the file is there.
        self._on_file(source, target)
        if not self._copy_by_draft(copy, source, target):
            self._note(file={"path": target, "source": source, "whole": "source"})
            copy(source, target)
            self._note()
        self.run.check()  # A move removes the source next.

    def finish(self) -> None:
        """Nothing is half-done."""
        if self._registration:
            self._write({"draft": None, "torn": []})
            self._registration.release()

    def close(self) -> None:
        """Close the journal, whether or not the delivery has finished."""
        if self._journal is not None:
            os.close(self._journal)

    def _on_file(self, source: str | None, target: str) -> None:
        if self._locate:
            self.fill(self._locate(source, target))

    def _copy2(self, source: str, target: str) -> None:
        self.copy_file(shutil.copy2, source, target)

    def _copy_by_draft(self, copy: Copy, source: str, target: str) -> bool:
        draft = os.path.join(os.path.dirname(target), self._draft_name)
        if not (os.path.isfile(source) and self._note(draft)):
            return False
        with contextlib.suppress(OSError):
            if _can_stand_in(draft, source, target):
                copy(source, draft)
                self.run.check()
                os.rename(draft, target)
                return True
        if os.path.lexists(draft):
            self.run.delete(draft, Proof.OWN_FILE)
        return False

    def _note(self, draft: str | None = None, file: TornOutput | None = None) -> bool:
        """Say what is about to be half-done. False if the registry has no room for that."""
        self.run.check()
        if self._registration is None:
            self.run.wait_ready()
            # After a kill, this key sorts after the scratch's, which may take a source with it.
            key = f"delivery-{self.run.next_number()}"
            record: DeliveryRecord = {
                "kind": "delivery",
                "journal": self.run.private_file(f"{key}.jsonl"),
            }
            self._registration = self.run.register(record, key)
            with contextlib.suppress(OSError):
                self._journal = os.open(record["journal"] or "", os.O_WRONLY | os.O_CREAT, 0o600)
        return self._write({"draft": draft, "torn": [t for t in (self._directory, file) if t]})

    def _write(self, note: Note) -> bool:
        # All the files of one directory have the same note.
        if note != self._noted and self._journal is not None:
            line, self._noted = json.dumps(note).encode() + b"\n", None
            with contextlib.suppress(OSError):
                os.lseek(self._journal, 0, os.SEEK_SET)
                if os.write(self._journal, line) == len(line):
                    self._noted = note
        return note == self._noted


def _can_stand_in(draft: str, source: str, target: str) -> bool:
    """Whether renaming the draft would leave the same as writing to the target. May raise OSError.

    If the target exists, this makes the draft, empty, to see what a new file is like just there.
    """
    try:
        old = os.lstat(target)
    except FileNotFoundError:
        return True
    # Only on Linux does Python show the extended attributes, and with them the ACL.
    if not (stat.S_ISREG(old.st_mode) and old.st_nlink == 1 and hasattr(os, "listxattr")):
        return False
    if shutil.disk_usage(os.path.dirname(target)).free < os.path.getsize(source):
        return False
    os.close(os.open(target, os.O_WRONLY))  # What refuses a write may allow a rename.
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(old.st_mode)))
    return _attributes(draft) == _attributes(target)


def _attributes(path: str) -> object:
    status, names = os.lstat(path), []
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    extended = {name: os.getxattr(path, name) for name in names}
    return status.st_dev, status.st_uid, status.st_gid, status.st_mode, extended
