"""The socket on which a runner's signal handlers tell its warden of each signal.

A forked child inherits the writing end, and the C-level handler that writes to it. If the fork ran
no Python hook, as one in C code does not, the child keeps both. Linux says who wrote each byte, so
there the warden can tell a child's signals from the runner's.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import sys

_CREDENTIALS = struct.Struct("iII")
_MOST_BYTES = 256


def new_pair() -> tuple[socket.socket, socket.socket]:
    """In the runner: the reading end and the writing end. Neither blocks."""
    reader, writer = socket.socketpair()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # In a sandbox that refuses it, no writer is named.
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    reader.setblocking(False)
    writer.setblocking(False)
    return reader, writer


def receive(reader: socket.socket) -> bytes | None:
    """In the warden: the next bytes, without any that a child of the runner wrote.

    Returns None at the end of the stream. Raises OSError as `recv` does.
    """
    if sys.platform != "linux":
        return reader.recv(_MOST_BYTES) or None
    # One call never returns the bytes of two writers.
    data, notes, _, _ = reader.recvmsg(_MOST_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
    if not data:
        return None
    try:
        # The peer of a socket pair is the process that made it.
        runner = reader.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    except OSError:
        return data
    return data if all(_pid(writer) == _pid(runner) for _, _, writer in notes) else b""


def _pid(credentials: bytes) -> int:
    pid: int = _CREDENTIALS.unpack(credentials)[0]
    return pid
