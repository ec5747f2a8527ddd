"""Looking at directory trees, in any process. Every function here blocks.

None follows a link or enters a mount. An event loop must call them through `run_isolated`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import time
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from .isolated import Progress, ignore_progress


class Size(NamedTuple):
    """The space that a tree takes on disk, and when anything in it, or its top, last changed."""

    bytes: int
    changed: float


def own_status(path: str) -> os.stat_result | None:
    """None unless it exists, is no link, and belongs to this user."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if status.st_uid == os.geteuid() and not stat.S_ISLNK(status.st_mode) else None


def holds_anything(path: str) -> bool:
    """Whether it has an entry. A directory that we may not list is taken to have some."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError as error:
        return isinstance(error, PermissionError)


def mount_points() -> set[str]:
    """They are known by name, because even to `lstat` a mount that hangs would block."""
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        escaped = (line.split()[4] for line in table)
        return {os.fsdecode(re.sub(rb"\\(\d{3})", _unescape, path)) for path in escaped}
    return set()


def mount_above(path: str, mounts: Container[str]) -> str:
    """The mount point of the directory that holds this path. It touches no file system."""
    while (parent := os.path.dirname(path)) != path and parent not in mounts:
        path = parent
    return parent


def disk_space(statuses: Iterable[os.stat_result]) -> int:
    """The bytes that these take. A file with several links counts once."""
    total, linked = 0, set()
    for status in statuses:
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            if status.st_ino in linked:
                continue
            linked.add(status.st_ino)
        total += status.st_blocks * 512
    return total


def _unescape(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])


class Trees:
    """One pass over some trees. The paths given to it must have no link above their last part."""

    def __init__(self, progress: Progress = ignore_progress) -> None:
        self._progress = progress

    @functools.cached_property
    def mounts(self) -> set[str]:
        """The mount points, as they were when this was first asked."""
        return mount_points()

    def measure(self, path: str, until: float = float("inf")) -> Size | None:
        """None if it would take beyond that time of `time.monotonic`."""
        changed = 0.0

        def statuses() -> Iterator[os.stat_result]:
            nonlocal changed
            for _, status in self.walk(path):
                if time.monotonic() > until:
                    raise TimeoutError
                changed = max(changed, status.st_ctime)
                yield status

        try:
            return Size(disk_space(statuses()), changed)
        except TimeoutError:
            return None

    def link_targets(self, paths: Iterable[str]) -> set[str]:
        """Where the links in these trees lead."""
        entries = (entry for path in paths for entry in self.walk(path))
        return {os.path.realpath(path) for path, status in entries if stat.S_ISLNK(status.st_mode)}

    def walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        """The top and all below it, parents first. What cannot be read is left out."""
        pending = [top]
        while pending:
            path = pending.pop()
            self._progress(path)
            if path not in self.mounts:
                with contextlib.suppress(OSError):
                    status = os.lstat(path)
                    yield path, status
                    if stat.S_ISDIR(status.st_mode):
                        pending += (os.path.join(path, name) for name in os.listdir(path))
