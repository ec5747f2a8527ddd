"""How a contained process looks from outside, for whichever process ends its step.

Where there is no /proc, each function returns None.
"""

from __future__ import annotations

import re

from ..interface import Process


def _search(process: Process, file: str, pattern: str) -> str | None:
    try:
        with open(f"/proc/{process.pid}/{file}", errors="surrogateescape") as text:
            found = re.search(pattern, text.read(), re.MULTILINE)
    except OSError:
        return None
    return found[1] if found else None


def inner_pid(process: Process) -> str | None:
    """Its pid as its own pid namespace has it."""
    return _search(process, "status", r"^NSpid:.*\t(\d+)$")


def writable_layer(process: Process) -> str | None:
    """The directory that takes the changes to its root, if that is an overlay."""
    return _search(process, "mountinfo", r"^\S+ \S+ \S+ / / .* - overlay .*\bupperdir=([^,\s]+)")
