"""How a nested run tells the runs around it which directories hold its steps' outputs.

It usually works inside a directory of the outer step, which the outer run removes. The two may
have different registries, so it leaves a note beside each output directory. It does so before the
step starts, because the outer run may kill it before it can say what it keeps.

A note is only evidence: it spares a directory. Every function here blocks.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...system.deletion import Proof, delete
from ...system.file_trees import holds_anything, mount_points, own_status
from ...system.isolated import Progress, ignore_progress

_SUFFIX = ".cwl-cleanup-kept"


class Note(NamedTuple):
    """What is known of a directory's step."""

    step: str | None = None
    finished: bool = False
    within: str | None = None
    """The outer run's directory, once that is left only for the sake of such directories."""


def path_of(directory: str) -> str:
    """It is not inside the directory, where the tool would see it and a glob could match it."""
    parent, name = os.path.split(directory)
    return os.path.join(parent, f".{name}{_SUFFIX}")


def exists(directory: str) -> bool:
    """Whether the directory has a note that this user wrote."""
    status = own_status(path_of(directory))
    return bool(status and stat.S_ISREG(status.st_mode))


def write(directory: str, note: Note) -> None:
    """Raises OSError, also if somebody else's file has the note's name."""
    with open(path_of(directory), "w" if exists(directory) else "x") as file:
        json.dump(note._asdict(), file)


def find(top: str, progress: Progress = ignore_progress) -> Iterator[tuple[str, Note]]:
    """The directories below `top` that have a note and hold something. It enters no mount."""
    mounts = functools.cache(mount_points)
    pending = [top] if own_status(top) else []
    while pending:
        directories, names = [], set()
        progress(parent := pending.pop())
        with contextlib.suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                progress(entry.path)
                if entry.name.endswith(_SUFFIX):
                    names.add(entry.path)
                if entry.is_dir(follow_symlinks=False) and entry.path not in mounts():
                    directories.append(entry.path)
        for path in directories:
            if not (path_of(path) in names and exists(path)):
                pending.append(path)
            elif holds_anything(path):
                yield path, _read(path)


def remove(directory: str) -> None:
    """Remove its note, and what an outer run left only to hold it. Raises OSError."""
    if exists(directory):
        within = _read(directory).within
        delete(path_of(directory), Proof.OWN_FILE)
        while within and directory.startswith(within + os.sep):
            directory = os.path.dirname(directory)
            if not delete(directory, Proof.EMPTY):
                break


def remove_all(directories: Iterable[str], progress: Progress) -> None:
    """`remove` for each. It goes on past a failure, and then raises OSError."""
    with contextlib.ExitStack() as each:
        for directory in directories:
            each.callback(remove, directory)
            each.callback(progress, directory)


def _read(directory: str) -> Note:
    """A note that a KILL or a full disk tore still spares its directory."""
    with contextlib.suppress(OSError, ValueError), open(path_of(directory), "rb") as file:
        match json.load(file):
            case {
                "step": str() | None as step,
                "finished": bool(finished),
                "within": str() | None as within,
            }:
                return Note(step, finished, within)
    return Note()
