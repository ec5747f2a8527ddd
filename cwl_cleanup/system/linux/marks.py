"""A step's mark: a number that all its descendants inherit. Any process may make or read one.

It is the soft `RLIMIT_LOCKS`, which the kernel has ignored since 2.4.25. It survives `setsid`,
`exec` and a cleared environment, and needs no privileges.

A mark is a fixed pattern, then 32 random bits, then 26 bits that are zero unless the run is nested.
A nested run's steps keep the first two parts, so that the outer run still knows them.
"""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Iterator

_RLIMIT_LOCKS = 10
_NESTED_BITS, _RANDOM_BITS = 26, 32
_PATTERN = 0b10110


def _is_mark(value: int) -> bool:
    return value >> (_NESTED_BITS + _RANDOM_BITS) == _PATTERN


def is_inherited() -> bool:
    """Whether this process belongs to a step."""
    return _is_mark(resource.getrlimit(_RLIMIT_LOCKS)[0])


def new() -> int | None:
    """A mark for a step of this process. None if it could not be applied."""
    inherited, hard = resource.getrlimit(_RLIMIT_LOCKS)
    if not _set(inherited, hard):  # gVisor refuses even this, which changes nothing.
        return None
    bits = int.from_bytes(os.urandom(4), "big")
    if _is_mark(inherited):
        mark = inherited >> _NESTED_BITS << _NESTED_BITS | (bits % (1 << _NESTED_BITS) or 1)
    else:
        mark = (_PATTERN << _RANDOM_BITS | bits) << _NESTED_BITS
    return mark if hard == resource.RLIM_INFINITY or mark <= hard else None


@contextlib.contextmanager
def applied(mark: int) -> Iterator[None]:
    """What this process starts meanwhile has the mark, if our limits still allow that."""
    before, hard = resource.getrlimit(_RLIMIT_LOCKS)
    _set(mark, hard)
    try:
        yield
    finally:
        _set(before, hard)


def _set(soft: int, hard: int) -> bool:
    try:
        resource.setrlimit(_RLIMIT_LOCKS, (soft, hard))
    except (ValueError, OSError):
        return False
    return True


def of(pid: int) -> int | None:
    """None if the process has no mark, or is not one that we may ask about."""
    try:
        value = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except OSError:
        return None
    return value if _is_mark(value) else None


def covers(mark: int, found: int | None) -> bool:
    """Whether a process with the mark `found` belongs to the step that has `mark`."""
    return found is not None and mark in (found, found >> _NESTED_BITS << _NESTED_BITS)
