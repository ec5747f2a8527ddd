"""In cwltool: the entries of `--cachedir` on disk. Each is known by its directory's real path."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Lock
from typing import IO

STATUS = ".status"

Name = str | tuple[int, int]
"""A way to lead to a file: its real path, or its device and inode."""


@dataclass
class Hold:
    """An entry whose files are being updated in place. Parallel steps share its one lock."""

    mutex: Lock = field(default_factory=Lock)
    steps: int = 0
    status: IO[str] | None = None
    made_at: int | None = None
    """The time of the status that said "success". None if it is not to say so again."""


def of_status(status: IO[str]) -> str:
    """The entry to which this status file belongs."""
    return os.path.realpath(status.name).removesuffix(STATUS)


def holding(path: str, cache: str) -> str | None:
    """The entry in which this real path lies, if there is one."""
    if not path.startswith(cache + os.sep):
        return None
    entry = os.path.join(cache, path[len(cache) + 1 :].partition(os.sep)[0])
    return entry if os.path.isfile(entry + STATUS) else None


def walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """That path and all below it. It follows no link."""
    pending = [top]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending += (os.path.join(path, name) for name in os.listdir(path))


def links(entry: str) -> set[Name]:
    """What the entry's symbolic and hard links lead to."""
    found: set[Name] = set()
    for path, status in walk(entry):
        if stat.S_ISLNK(status.st_mode):
            found.add(os.path.realpath(path))
        elif stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            found.add((status.st_dev, status.st_ino))
    return found


def is_outdated(entry: str) -> bool:
    """For an in-place step's entry: whether an entry that it links into has been made again since.

    That undid the update, and the key of the step's entry does not show it.
    """
    cache, made_at = os.path.dirname(entry), os.stat(entry + STATUS).st_mtime_ns
    others = {holding(name, cache) for name in links(entry) if isinstance(name, str)}
    return any(os.stat(other + STATUS).st_mtime_ns > made_at for other in others if other)
