"""When a file was made, in any process. Python's `stat` does not tell that on Linux."""

from __future__ import annotations

import ctypes
import os
import struct

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_SIZE, _STATX_BTIME_AT = 256, 80

_statx = getattr(ctypes.CDLL(None), "statx", None) if os.name == "posix" else None


def birth_time(path: str) -> float | None:
    """In seconds since the epoch. None if it is gone, or its file system does not record that."""
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    name = os.fsencode(path)
    if not _statx or _statx(_AT_FDCWD, name, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _STATX_BTIME_AT)
    has_birth = struct.unpack_from("I", answer)[0] & _STATX_BTIME
    return seconds + nanoseconds / 1e9 if has_birth else None
