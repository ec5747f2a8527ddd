"""Matches a process against patterns for its name or its command line, in any process."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ...system.interface import Process

REMOTE_CLIENTS = frozenset({"ssh", "slogin", "rsh", "qrsh", "lsrun", "bsub", "kubectl", "nerdctl"})
"""Programs whose work runs elsewhere, and may outlive them."""


def matches(process: Process, argv: list[str], patterns: Iterable[str]) -> bool:
    """`argv` is the process's command line."""
    names = [process.name, " ".join(argv)]
    if argv:
        program = os.path.basename(argv[0])
        names += [program, " ".join([program, *argv[1:]])]
    # Compiling the patterns would take each new keeper longer than all the rest of a cancel.
    text = "\0".join(names)
    likely = (pattern for pattern in patterns if _plain_part(pattern) in text)
    return any(fnmatchcase(name, pattern) for pattern in likely for name in names)


@functools.cache
def _plain_part(pattern: str) -> str:
    """A text that is in every name that matches."""
    return max(pattern.partition("[")[0].replace("?", "*").split("*"), key=len)
