"""Clients whose work is out of our reach, for whichever process ends their step.

Ending such a client need not end its work, and we have no way to ask. So that work is named.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..core.records import HandedOver
from ..system import system
from ..system.interface import Process
from .containers import clients

REMOTE_CLIENTS = frozenset({"ssh", "slogin", "rsh", "qrsh", "lsrun", "bsub", "kubectl", "nerdctl"})
WHY = "its client was cut off, so it may still run"

_ENGINE_CLIENTS = ("docker", "podman", "python")
_SHELLS = ("ssh", "slogin", "rsh")
_SSH_OPTIONS_WITH_A_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
# With these ssh runs no command, or only a subsystem.
_SSH_OPTIONS_WITHOUT_WORK = set("GNOQsVW")
# These serve the connection, and exit when it closes.
_TRANSFERS = ("scp -", "rsync --server", "git-upload-", "git-receive-")


def among(processes: Iterable[Process]) -> list[HandedOver]:
    """The work of these processes, each piece once. Call it before any signal."""
    likely = (
        p for p in processes if p.name in REMOTE_CLIENTS or p.name.startswith(_ENGINE_CLIENTS)
    )
    found = (of_command(system.command_line(process)) for process in likely)
    return list({(work["name"], work["host"]): work for work in found if work}.values())


def of_command(argv: list[str]) -> HandedOver | None:
    """None if this command line is no such client's."""
    program = os.path.basename(argv[0]) if argv else ""
    if program in _SHELLS:
        host = _host_with_work(argv[1:])
        name = f"whatever `{program}` started on {host}"
        return {"kind": "process", "name": name, "host": host} if host else None
    if program in REMOTE_CLIENTS:
        return {"kind": "process", "name": f"whatever `{program}` started", "host": None}
    if (client := clients.parse(argv)) and client.kind == "untraced":
        name = f"whatever `{' '.join(client.operands)}` started"
        return {"kind": "container", "name": name, "host": None}
    return None


def _host_with_work(words: list[str]) -> str | None:
    """ssh takes options on both sides of its destination, up to the command."""
    words, host, options = words[::-1], None, set[str]()
    while words and (host is None or words[-1].startswith("-")):
        word = words.pop()
        if not word.startswith("-"):
            host = word
            continue
        for at, letter in enumerate(word[1:], 2):
            options.add(letter)
            if letter in _SSH_OPTIONS_WITH_A_VALUE:
                words = words if word[at:] else words[:-1]
                break
    if options & _SSH_OPTIONS_WITHOUT_WORK or " ".join(words[::-1]).startswith(_TRANSFERS):
        return None
    return host and host.removeprefix("ssh://").rpartition("@")[2]
