"""Clients whose work is out of our reach, for whichever process ends their step.

Ending such a client need not end its work, and we have no way to ask. So that work is named.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..core.records import HandedOver, StepRecord
from ..system import system
from ..system.interface import Process
from .containers import clients
from .detached import routes
from .processes.names import REMOTE_CLIENTS

WHY = "its client was cut off, so it may still run"

_SUBMITTERS = ("sbatch", "qsub")
_DIVERSIONS = ("-M", "--cluster", "-H", "--host", "--context")
_SHELLS = ("ssh", "slogin", "rsh")
_SSH_OPTIONS_WITH_A_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
# With these ssh runs no command, or only a subsystem.
_SSH_OPTIONS_WITHOUT_WORK = set("GNOQsVW")
# These serve the connection, and exit when it closes.
_TRANSFERS = ("scp -", "rsync --server", "git-upload-", "git-receive-")


def among(processes: Iterable[Process], step: StepRecord) -> list[HandedOver]:
    """The work of these processes of the step, each piece once. Call it before any signal."""
    found = (_of_process(process, step) for process in processes)
    return list({(work["name"], work["host"]): work for work in found if work}.values())


def is_asking(process: Process) -> bool:
    """Whether it may be about to have an engine or a scheduler start something, and then exit."""
    if process.name in _SUBMITTERS:
        return True
    is_engines = process.name in ("docker", "docker-compose")
    argv = system.command_line(process) if is_engines else []
    return bool({"run", "create", "up"}.intersection(argv)) and not clients.is_client(argv, None)


def _of_process(process: Process, step: StepRecord) -> HandedOver | None:
    if process.name in _SUBMITTERS:
        is_known = any(r["client"] == [*process.identity] for r in step.get("submissions", ()))
        if is_known or _will_be_listed(process.name, process, step):
            return None
        return {"kind": "batch-job", "name": f"whatever `{process.name}` submitted", "host": None}
    if not (process.name in REMOTE_CLIENTS or process.name.startswith(clients.PROCESS_NAMES)):
        return None
    argv = system.command_line(process)
    client = clients.parse(argv)
    if (
        client
        and client.operands == ("compose", "run")
        and _will_be_listed("docker", process, step)
    ):
        return None
    return of_command(argv)


def _will_be_listed(program: str, client: Process, step: StepRecord) -> bool:
    """Whether the look for detached work will show what this client has made."""
    surroundings = system.surroundings(client)
    is_diverted = any(word.startswith(_DIVERSIONS) for word in system.command_line(client))
    return not is_diverted and bool(
        surroundings and routes.leads_to(program, surroundings[0], step)
    )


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
