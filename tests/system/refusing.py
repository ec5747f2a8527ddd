"""`refusing.py CALL,... COMMAND...` runs the command under a seccomp filter that fails those calls.

A call fails with the error that a sandbox gives for it, and only where a condition on one of its
arguments holds, if it has one.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from typing import NamedTuple

_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2


class Call(NamedTuple):
    x86_64: int
    aarch64: int
    error: int = errno.EPERM
    argument: int | None = None
    equal_to: int | None = None
    """With None, the condition is that the argument is not 0."""


CALLS = {
    "set-limit": Call(302, 261, argument=2),
    "limit-of-another": Call(302, 261, argument=0),
    "subreaper": Call(157, 167, errno.EINVAL, argument=0, equal_to=36),
    "prctl": Call(157, 167),
    "pidfd_open": Call(434, 434, errno.ENOSYS),
    "pidfd_send_signal": Call(424, 424),
    "memfd_create": Call(319, 279),
    "signalfd": Call(289, 74),
    "statx": Call(332, 291),
    "close_range": Call(436, 436),
    "clone3": Call(435, 435, errno.ENOSYS),
    "sched_getaffinity": Call(204, 123),
    "sched_setaffinity": Call(203, 122),
    "getpriority": Call(140, 141),
    "setpriority": Call(141, 140),
    "getgroups": Call(115, 158),
    "getsid": Call(124, 156),
    "setsockopt": Call(54, 208),
    "getsockopt": Call(55, 209),
    "epoll_create": Call(291, 20, errno.ENOSYS),
    "flock": Call(73, 32, errno.ENOSYS),
    "shmctl": Call(31, 195),
    "renameat2": Call(316, 276, errno.ENOSYS),
    "getrandom": Call(318, 278, errno.ENOSYS),
}


def _rules(call: Call) -> list[tuple[int, int, int, int]]:
    """Each jump goes to the next call's rules."""
    rules = [(_RETURN, 0, 0, _FAIL | call.error)]
    if call.argument is not None:
        test = (1, 0, 0) if call.equal_to is None else (0, 1, call.equal_to)
        rules[:0] = [(_LOAD, 0, 0, 16 + 8 * call.argument), (_IF_EQUAL, *test)]
    number = getattr(call, platform.machine())
    return [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(rules), number), *rules]


def main(names: str, *argv: str) -> None:
    rules = [rule for name in names.split(",") for rule in _rules(CALLS[name])]
    rules.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program, libc = struct.pack("HP", len(rules), ctypes.addressof(code)), ctypes.CDLL(None)
    assert libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0) == 0
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(*sys.argv[1:])
