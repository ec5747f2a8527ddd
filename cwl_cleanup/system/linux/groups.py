"""In a keeper: process groups that have no leader, made without the cost of a fork."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

_CLONE_VM = 0x100
_STACK = 1 << 16

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def leaderless() -> Iterator[int]:
    """A group that a child can join meanwhile. Raises OSError.

    Its maker shares our memory, makes one harmless call, and exits. The group lasts until we reap
    it. We make the group for it, so that we need not wait until it has had a turn to run.
    """
    stack = ctypes.create_string_buffer(_STACK)
    top = ctypes.c_void_p((ctypes.addressof(stack) + _STACK) & ~63)
    pid = _libc.clone(_libc.getppid, top, _CLONE_VM | signal.SIGCHLD, None)
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.setpgid(pid, pid)
        yield pid
    finally:
        os.waitpid(pid, 0)  # Only then may its stack be freed.
