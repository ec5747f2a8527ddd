"""Reading and writing one JSON entry of the registry or of the shared directory, in any process."""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Callable, Mapping
from typing import TypeVar

from ..core import records
from ..core.records import ReportRecord
from ..core.validation import Malformed, parse
from .deletion import Proof, delete

T = TypeVar("T")

_LARGEST_ENTRY = 4 << 20
_PLAIN_FILE_ONLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

OnError = Callable[[str], None]
"""Is told of each entry that could not be read or written, in a text for the user."""


def ignore(problem: str) -> None:
    """An `OnError` for a process that has nobody to tell."""


def encode(record: Mapping[str, object]) -> bytes:
    """The entry's contents."""
    return json.dumps({**record, "version": records.VERSION}).encode()


def write_atomically(path: str, data: bytes) -> None:
    """A reader sees the old file or the new one, whenever we are killed. Raises OSError."""
    draft = f"{path}.{os.urandom(4).hex()}.draft"  # Two hosts may have the same pid.
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        delete(draft, Proof.OWN_FILE)
        raise


def write_report_file(path: str, data: ReportRecord) -> None:
    """Write the file that the setting `report` names. Raises OSError."""
    write_atomically(path, json.dumps(data, indent=2).encode() + b"\n")


def read_entry(
    path: str, record_type: type[T], version: int, on_error: OnError, limit: int = _LARGEST_ENTRY
) -> T | None:
    """None if the entry is absent, or cannot be trusted."""
    try:
        data = _contents(path, limit)
        try:
            return parse(data, record_type, version)
        except Malformed:
            # A keeper rewrites its entry in place. Our read may have overlapped that write, and
            # returned the start of the new text with the end of the old one.
            return parse(_contents(path, limit), record_type, version)
    except FileNotFoundError:
        pass
    except (OSError, Malformed) as error:
        is_link = getattr(error, "errno", None) == errno.ELOOP
        on_error(f"{path}: {'not a plain file' if is_link else error}")
    return None


def _contents(path: str, limit: int) -> bytes:
    fd = os.open(path, os.O_RDONLY | _PLAIN_FILE_ONLY)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise Malformed("not a plain file")
        if status.st_size > limit:
            raise Malformed(f"oversized ({status.st_size} bytes)")
        if status.st_size == 0:
            raise Malformed("empty")
        return os.read(fd, status.st_size)
    finally:
        os.close(fd)


def names_in(directory: str) -> list[str]:
    """In order. A directory that is not there has none."""
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []
