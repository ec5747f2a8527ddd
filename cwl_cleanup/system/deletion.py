"""The one function that deletes a file or a directory, in any process.

It blocks, so an event loop must call it through `run_isolated`, unless the path is in the registry.
"""

from __future__ import annotations

import contextlib
import enum
import errno
import os
import re
import stat
from collections.abc import Callable

_NOT_EMPTY = (errno.ENOTEMPTY, errno.EEXIST)


class Proof(enum.Enum):
    """Why the caller may delete a path. It also limits what `delete` will do there."""

    OWN_FILE = enum.auto()
    """The run made this file, at a path that nobody else uses. A directory there is an error."""
    OWN_DIRECTORY = enum.auto()
    """The run made this directory for itself. All in it goes, read-only or not."""
    EMPTY = enum.auto()
    """The run made this directory, but others may use it. The kernel removes only an empty one."""
    AS_STOCK = enum.auto()
    """The stock runner deletes this file or tree at the same point. What is protected stays."""


def delete(path: str, proof: Proof, spare: Callable[[str], object] = lambda path: False) -> bool:
    """Returns whether the path is now absent. It never follows a link or enters a mount.

    `spare` is asked about each path before that is touched. What it chooses stays, with the
    directories above it, and so does an `EMPTY` directory that holds something. If anything else
    stays, this deletes the rest and then raises OSError.
    """
    try:
        if proof is Proof.OWN_FILE:
            os.unlink(path)
        elif proof is Proof.EMPTY:
            os.rmdir(path)
        else:
            return _delete_tree(path, None, proof is Proof.OWN_DIRECTORY, spare)
    except FileNotFoundError:
        pass
    except RecursionError:
        raise OSError(errno.ELOOP, "it is nested too deeply", path) from None
    except OSError as error:
        if proof is Proof.EMPTY and error.errno in _NOT_EMPTY:
            return False
        raise
    return True


def _delete_tree(
    path: str, parent: int | None, is_own: bool, spare: Callable[[str], object]
) -> bool:
    """It works through descriptors, so that swapping a directory for a link leads nowhere."""
    if spare(path):
        return False
    name = path if parent is None else os.path.basename(path)
    try:
        # This comes first because the kernel refuses it for a mount point without asking the
        # mounted file system, which may hang.
        os.rmdir(name, dir_fd=parent)
        return True
    except NotADirectoryError:
        os.unlink(name, dir_fd=parent)
        return True
    except OSError as error:
        if error.errno not in _NOT_EMPTY:
            raise
    directory = _open_directory(name, parent, is_own)
    try:
        if parent is not None and _mount_of(directory) != _mount_of(parent):
            raise OSError(errno.EBUSY, "something has just been mounted there", path)
        is_emptied = _empty(path, directory, is_own, spare)
    finally:
        os.close(directory)
    if is_emptied:
        os.rmdir(name, dir_fd=parent)
    return is_emptied


def _empty(path: str, directory: int, is_own: bool, spare: Callable[[str], object]) -> bool:
    is_emptied, failure = True, None
    for name in os.listdir(directory):
        inner = os.path.join(path, name)
        try:
            is_emptied &= _delete_tree(inner, directory, is_own, spare)
        except FileNotFoundError:
            pass
        except OSError as error:
            error.filename = inner if error.filename == name else error.filename
            failure = failure or error
    if failure:
        raise failure
    return is_emptied


def _open_directory(name: str, parent: int | None, is_own: bool) -> int:
    status = os.lstat(name, dir_fd=parent)
    is_protected = stat.S_ISDIR(status.st_mode) and status.st_mode & 0o700 != 0o700
    if is_own and is_protected and status.st_uid == os.geteuid():
        os.chmod(name, 0o700, dir_fd=parent)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _mount_of(fd: int) -> object:
    """A bind mount has the same device as its surroundings, so prefer the kernel's mount id."""
    with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{fd}") as info:
        if found := re.search(r"mnt_id:\s*(\d+)", info.read()):
            return found[1]
    return os.fstat(fd).st_dev
