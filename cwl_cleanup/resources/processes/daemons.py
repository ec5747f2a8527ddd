"""What in a step's tree is not ours to end: a shared daemon, and all that may have come from one.

The user can have a daemon such as tmux start a job of their own. Once that job has lost its parent,
it is the keeper's child and bears the step's mark, just as the step's own orphans do. So beside a
daemon, being in the tree is only evidence. Whichever process ends the step decides this.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Container

from ...core.records import StepRecord
from ...core.settings import SHARED_DAEMONS, TERMINAL_MULTIPLEXERS
from ...core.steps import is_within
from ...system import system
from ...system.interface import Identity, Process
from ...system.process_table import ProcessTable
from .names import matches

_SHARED_BY_CONTAINERS = ("aardvark-dns", "slirp4netns *rootless-netns*", "*pasta *rootless-netns*")
_AGENTS = ("gpg-agent", "ssh-agent", "ssh")
_SSH_AGENT_SOCKET = re.compile(r".*/ssh-\w+/agent\.(\d+)")
_PLACE_OPTIONS = ("--homedir", "-a")

DAEMON = "a shared daemon"
DAEMONS_HELPER = "it serves a shared daemon"
UNPROVED = "it may have come from a shared daemon, so it is not proved to be the step's"


def is_daemon(process: Process, step: StepRecord) -> bool:
    """Whether the step's settings spare it. The step's own command is never spared."""
    if list(process.identity) in step["processes"][:1]:
        return False
    argv = system.command_line(process)
    if not matches(process, argv, (*step["spare"], *_SHARED_BY_CONTAINERS)):
        return False
    defaults, chosen = len(SHARED_DAEMONS), step["spare"]
    chosen = chosen[defaults:] if tuple(chosen[:defaults]) == SHARED_DAEMONS else chosen
    return matches(process, argv, chosen) or not is_private_agent(process, step)


def is_private_agent(process: Process, step: StepRecord) -> bool:
    """Whether it is an agent that nobody shares, as its home or its socket is the step's own.

    gpg-agent may listen under /run wherever its home is, so the options count too.
    """
    if process.name not in _AGENTS or not (own := step.get("own_directories")):
        return False
    pairs = itertools.pairwise(system.command_line(process))
    places = [value for option, value in pairs if option in _PLACE_OPTIONS]
    places = places or system.listens_at(process) or _hidden_socket(process)
    return any(is_within(place, own) for place in places)


def _hidden_socket(process: Process) -> list[str]:
    """ssh-agent hides its descriptors from an ordinary user.

    Its socket's name has the pid of the process that forked it, which is the last before its own.
    """
    addresses = system.listens_at() if process.name == "ssh-agent" else ()
    named = filter(None, map(_SSH_AGENT_SOCKET.fullmatch, addresses))
    earlier = sorted((int(each[1]), each[0]) for each in named if int(each[1]) <= process.pid)
    return [address for _, address in earlier[-1:]]


def may_write_outputs(process: Process, why: str) -> bool:
    """For a spared process. The daemons that we know by name write none, nor do their helpers."""
    known = (*SHARED_DAEMONS, *_SHARED_BY_CONTAINERS)
    return why != DAEMONS_HELPER and not matches(process, system.command_line(process), known)


def may_start_jobs(process: Process) -> bool:
    """Whether it is a tmux or screen server, or a fork of one that has yet to become its job.

    The step's command returns once it has asked for the job, which may then not have begun.
    """
    return matches(process, system.command_line(process), TERMINAL_MULTIPLEXERS)


def find_spared(
    members: list[Process], step: StepRecord, proved: Container[Identity]
) -> dict[Process, str]:
    """Those of a tree's members that stay, each with the reason. It adds daemons to the record.

    `proved` are the processes that an earlier look found to be the step's.
    """
    known = step.get("daemons", [])
    daemons = [p for p in members if list(p.identity) in known or is_daemon(p, step)]
    if not (daemons or known):
        return {}
    known = step["daemons"] = known + [
        list(p.identity) for p in daemons if [*p.identity] not in known
    ]
    if any(daemon.session == step.get("session") for daemon in daemons):
        step["session"] = None  # What that daemon starts is in the step's session too.

    table = ProcessTable(members)
    # A daemon that has gone since we saw it may have started anything meanwhile.
    parents = (d for d in known if not (found := table.find(d)) or system.may_have_forked(found))
    since = min((start for _, start in parents), default=None)
    pids = {process.pid for process in members}
    unproved = [
        process
        for process in members
        if process.parent not in pids
        and since is not None
        and not 0 < process.start < since
        and process.session != step.get("session")
        and process.identity not in proved
        and list(process.identity) not in step["processes"]
    ]
    return {
        **dict.fromkeys(table.families(unproved), UNPROVED),
        **dict.fromkeys(table.families(_helpers(daemons, members, step)), DAEMONS_HELPER),
        **dict.fromkeys(table.families(daemons), DAEMON),
    }


def _helpers(daemons: list[Process], members: list[Process], step: StepRecord) -> list[Process]:
    """Those whose standard input a daemon writes.

    ssh starts its proxy before it forks its master, so the proxy is no descendant of that.
    """
    fed = {pipe.inode for daemon in daemons for pipe in system.pipes(daemon) if pipe.is_written}
    return [
        process
        for process in (members if fed else ())
        if list(process.identity) not in step["processes"][:1]
        and any(pipe.fd == 0 and pipe.inode in fed for pipe in system.pipes(process))
    ]
