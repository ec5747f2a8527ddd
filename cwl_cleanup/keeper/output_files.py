"""In a keeper: notices changes to the files of a step that has finished."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..core.messages import Outputs


class Changes(NamedTuple):
    """Whether any of the step's files has changed, and whether one that may be an output has."""

    any: bool
    outputs: bool


class OutputFiles:
    """The step's directory, its captured streams, and the files that it updates in place."""

    def __init__(self, directory: str | None, outputs: Outputs) -> None:
        self._outputs = outputs
        self._directory = os.path.realpath(directory) + os.sep if directory else None
        self._streams = {os.path.realpath(path) for path in outputs["streams"]}
        self._in_place = tuple(os.path.realpath(path) + os.sep for path in outputs["in_place"])
        self._all_count = False
        self._last: dict[str, tuple[int, int, int]] | None = None

    def look(self) -> Changes:
        """What has changed since the last look. It reads the status of every file."""
        now = dict(self._states())
        before, self._last = now if self._last is None else self._last, now
        changed = {path for path, _ in now.items() ^ before.items()}
        return Changes(bool(changed), any(map(self.is_output, changed)))

    def is_opened_on_purpose(self, path: str) -> bool:
        """Any file in the directory is worth waiting for: it may be renamed when it is whole.

        A stream is not: `sleep 1000 &` holds the captured stdout only because it inherited it.
        """
        tops = (*self._in_place, *filter(None, [self._directory]))
        return path not in self._streams and (path + os.sep).startswith(tops)

    def is_output(self, path: str) -> bool:
        """Whether it may be collected. A server's log beside the outputs is no loss."""
        if path in self._streams or (path + os.sep).startswith(self._in_place):
            return True
        name = path.removeprefix(self._directory or "")
        while name and not os.path.isabs(name):
            if self._all_count or any(fnmatchcase(name, p) for p in self._outputs["patterns"]):
                return True
            name = os.path.dirname(name)
        return False

    def _states(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        tops = (*self._streams, *self._in_place, *filter(None, [self._directory]))
        pending = [top.rstrip(os.sep) for top in tops]
        while pending:
            path = pending.pop()
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISDIR(status.st_mode):
                    pending += (os.path.join(path, name) for name in os.listdir(path))
                    yield path, (status.st_ino, 0, 0)  # Its entries speak for themselves.
                    continue
                yield path, (status.st_ino, status.st_size, status.st_mtime_ns)
                if self._directory:
                    # Through a link, or the manifest, a file of any name may be an output.
                    is_link = stat.S_ISLNK(status.st_mode)
                    self._all_count |= is_link and os.path.realpath(path).startswith(
                        self._directory
                    )
                    self._all_count |= path == self._directory + self._outputs["manifest"]
