"""Scratch directories. The warden removes them, or `reap` does.

Removal never follows a link or crosses a mount.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Mapping

from ..core.loop import Deadline
from ..core.records import ResourceRecord
from ..core.states import Resource
from .interface import Host, Phase, ResourceKind


class DirectoryRecord(ResourceRecord):
    """The directories whose paths start with `prefix`, or with `exact` are just that.

    With `only_empty`, any that holds something is kept. `move_kept_to` is where kept ones go, if
    the runner would otherwise remove the directory that they are in.
    """

    prefix: str
    exact: bool
    only_empty: bool
    move_kept_to: str | None


def scratch(
    prefix: str, exact: bool = False, only_empty: bool = False, move_kept_to: str | None = None
) -> DirectoryRecord:
    """In the runner: the record to register before the directories are made."""
    return {
        "kind": "directory",
        "prefix": os.path.abspath(prefix),
        "exact": exact,
        "only_empty": only_empty,
        "move_kept_to": move_kept_to,
    }


def pattern(record: DirectoryRecord) -> str:
    """A shell pattern that matches the record's directories."""
    return record["prefix"] + ("" if record["exact"] else "*")


class DirectoryKind(ResourceKind[DirectoryRecord]):
    """Scratch directories, which are proved ours by the run's random tag in their names."""

    record_type = DirectoryRecord
    phase = Phase.STORAGE
    is_shown_by_ps = False

    def load(self, records: Mapping[str, DirectoryRecord], host: Host) -> Iterator[Resource]:
        # Inner directories first: one that is kept may have to move out of an outer one.
        for key in sorted(records, key=lambda key: -len(records[key]["prefix"])):
            yield Directories(key, records[key], host.findings.kept)

    def describe(self, record: DirectoryRecord) -> str:
        return f"directories {pattern(record)}, except kept outputs"


def holds_anything(directory: str) -> bool:
    """Whether it has an entry. One that we may not list is taken to have some."""
    try:
        with os.scandir(directory) as entries:
            return any(entries)
    except OSError as error:
        return isinstance(error, PermissionError)


def _open_directory(name: str, parent: int | None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _mount_of(fd: int) -> object:
    """A bind mount has the same device as its surroundings, so prefer the kernel's mount id."""
    with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{fd}") as info:
        if found := re.search(r"mnt_id:\s*(\d+)", info.read()):
            return found[1]
    return os.fstat(fd).st_dev


def _remove_tree(name: str, parent: int) -> None:
    """Works through descriptors, so that swapping a directory for a link leads us nowhere."""
    with contextlib.suppress(OSError, RecursionError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
            return
        try:
            fd = _open_directory(name, parent)
        except PermissionError:
            os.chmod(name, 0o700, dir_fd=parent)
            fd = _open_directory(name, parent)
        try:
            if _mount_of(fd) != _mount_of(parent):
                return
            with contextlib.suppress(OSError):
                os.fchmod(fd, 0o700)  # staged inputs are read-only
            for inner in os.listdir(fd):
                _remove_tree(inner, fd)
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)


class Directories(Resource):
    """All that the runner made with one prefix, which holds the run's own random tag."""

    last_resort = "removal"

    def __init__(self, key: str, record: DirectoryRecord, kept: list[str]) -> None:
        """Directories in `kept` stay unless empty; that list follows any move or addition."""
        super().__init__("directory", pattern(record), [key])
        self._record = record
        self._kept = kept
        parent, self._stem = os.path.split(record["prefix"])
        self._parent = os.path.realpath(parent)
        self.count = 0

    def _doomed(self) -> list[str]:
        try:
            names = os.listdir(self._parent)
        except FileNotFoundError:
            return []
        kept = {os.path.realpath(path) for path in self._kept}
        doomed = []
        for name in names:
            path = os.path.join(self._parent, name)
            matches = name == self._stem if self._record["exact"] else name.startswith(self._stem)
            if not (self._stem and matches and _is_our_directory(path)):
                continue
            if not holds_anything(path) or not (path in kept or self._record["only_empty"]):
                doomed.append(name)
            elif path not in kept:
                self._kept.append(path)
        return doomed

    async def terminate(self, deadline: Deadline) -> None:
        self.note("remove")
        doomed = self._doomed()
        self.count = len(doomed)
        parent = _open_directory(self._parent, None)
        try:
            for name in doomed:
                _remove_tree(name, parent)
        finally:
            os.close(parent)

    async def wait_gone(self, deadline: Deadline) -> bool:
        self._move_kept()
        left = self._doomed()
        if left and self.count:
            self.detail = f"could not remove all of {os.path.join(self._parent, left[0])}"
        return not left

    def _move_kept(self) -> None:
        """Toil removes the whole work directory that they are in."""
        target, prefix = self._record["move_kept_to"], os.path.join(self._parent, self._stem)
        for index, path in enumerate(self._kept if target else ()):
            if os.path.realpath(path).startswith(prefix) and _is_our_directory(path):
                moved = os.path.join(
                    target or "", f"cwl-cleanup-kept-{os.path.basename(path)[-24:]}"
                )
                with contextlib.suppress(OSError):
                    os.rename(path, moved)
                    self._kept[index] = moved


def _is_our_directory(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
