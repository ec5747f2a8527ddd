"""In a keeper: process groups that have no leader, made without the cost of a fork."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

_CLONE_VM, _CLONE_VFORK = 0x100, 0x4000
_STACK = 1 << 16

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def leaderless() -> Iterator[int]:
    """A group that a child can join meanwhile. Raises OSError.

    Its maker shares our memory, makes the one call `setpgrp`, and has exited when `clone` returns.
    The group lasts until we reap it.
    """
    stack = ctypes.create_string_buffer(_STACK)
    top = ctypes.c_void_p((ctypes.addressof(stack) + _STACK) & ~63)
    pid = _libc.clone(_libc.setpgrp, top, _CLONE_VM | _CLONE_VFORK | signal.SIGCHLD, None)
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        # An emulator may take this for a plain fork, and return before the child has run.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        yield pid
    finally:
        os.waitpid(pid, 0)
