"""Who in a step's tree gets the notify signal, and when. Whichever process ends the step decides.

Each process gets one, from us or from anyone else. A program that handles it may need its workers
while it saves, so its descendants wait until it has gone, or for half of the grace period.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from ..core.records import NoticeRecord, StoredIdentity
from ..system import system
from ..system.interface import Identity, Process

# A shell runs its trap only once its foreground child has ended, so that child must not wait.
SHELLS = "sh ash bash busybox csh dash fish ksh ksh93 mksh tcsh yash zsh"


class OutsideSignal(NamedTuple):
    """The signal that cancelled the run, and which of the step's processes it has reached."""

    name: str
    group: int | None = None
    """The process group that got it, from the terminal or from `kill`."""
    reached_all: bool = False
    """A scheduler or a service manager sent it to every process."""


def is_shell(process: Process) -> bool:
    """By its program's file, since the process of a script has the script's name."""
    program = system.executable(process) or process.name
    return os.path.basename(program).partition("-")[0] in SHELLS.split()


def simply_dies(process: Process, name: str, outside: str | None) -> bool:
    """Whether the notify signal of that name just kills it, so that no order or count matters."""
    is_handled = process.catches(name) or process.ignores(name) or process.stopped_by
    return not is_handled and _signal_for(process, name, outside) == name


def _signal_for(process: Process, name: str, outside: str | None) -> str:
    """After an INT to the runner's group, stock's tools get that INT, and may save only on that."""
    wants_interrupt = outside == "SIGINT" and process.catches(outside) and not process.catches(name)
    return "SIGINT" if wants_interrupt and not is_shell(process) else name


def new_record(seconds: float) -> NoticeRecord:
    """That of a grace period which begins now."""
    now = time.time()
    return {"since": now, "until": now + seconds, "notified": [], "waiting": [], "handlers": []}


class Notice:
    """Chooses the targets of each round of signals, and writes them into a step's record."""

    def __init__(
        self,
        record: NoticeRecord,
        name: str,
        outside: OutsideSignal | None,
        was_sent_to: Callable[[Process], bool] = lambda process: False,
    ) -> None:
        """`name` is the notify signal. The record may be one that a dead keeper began.

        A signal to a group also reaches a child that was born between our look and that signal.
        `was_sent_to` knows of those, which would otherwise be notified again.
        """
        self._was_sent_to = was_sent_to
        self._record = record
        self._name = name
        self._outside = outside
        self._notified, self._waiting, self._handlers = (
            {(pid, start) for pid, start in identities}
            for identities in (record["notified"], record["waiting"], record["handlers"])
        )

    def first_round(self, processes: list[Process]) -> dict[str, list[Process]]:
        """The processes to signal now, by the signal's name. They must come parents first."""
        for process in processes:
            if process.identity in self._notified:
                continue
            if self._was_reached(process):
                self._note(process, is_handler=not is_shell(process))
            else:
                self._waiting.add(process.identity)
        return self._choose(processes, is_half_over=False, takes_orphans=True)

    def later_round(self, processes: list[Process], is_half_over: bool) -> dict[str, list[Process]]:
        """Those that have become due, because a handler has gone or half of the time has."""
        for process in filter(self._was_sent_to, processes):
            if process.identity not in self._notified:
                self._note(process, process.catches(self._name) and not is_shell(process))
        present = {process.identity for process in processes}
        has_one_gone = not self._handlers <= present
        self._handlers &= present
        self._waiting &= present
        if not (has_one_gone or (is_half_over and self._waiting)):
            return {}
        return self._choose(processes, is_half_over, takes_orphans=has_one_gone)

    def handlers(self, processes: list[Process]) -> list[Process]:
        """Those at whose exit another round is due."""
        return [process for process in processes if process.identity in self._handlers]

    @property
    def is_anyone_waiting(self) -> bool:
        """Whether a round is due at half of the grace period."""
        return bool(self._waiting)

    def take(self, processes: list[Process]) -> dict[str, list[Process]]:
        """Those of these that have had no signal yet, whatever their parents do."""
        targets = [
            p for p in processes if not (p.identity in self._notified or self._was_reached(p))
        ]
        for process in targets:
            self._note(process, is_handler=False)
        self._store()
        return {self._name: targets} if targets else {}

    def _was_reached(self, process: Process) -> bool:
        if self._was_sent_to(process):
            return True
        outside = self._outside
        is_reached = outside and (outside.reached_all or process.group == outside.group)
        return bool(outside and is_reached and not process.ignores(outside.name))

    def _choose(
        self, processes: list[Process], is_half_over: bool, takes_orphans: bool
    ) -> dict[str, list[Process]]:
        targets: dict[str, list[Process]] = {}
        pids = {process.pid for process in processes}
        earlier = {process.pid for process in processes if process.identity in self._notified}
        sheltering: set[int] = set()
        for process in processes:
            identity = process.identity
            # What a process starts after its notify signal is probably how it saves its work.
            is_saving = process.parent in earlier if process.parent in pids else not takes_orphans
            is_new = identity not in self._waiting and identity not in self._notified
            if process.parent in sheltering or (is_new and is_saving):
                sheltering.add(process.pid)
                continue
            if identity not in self._notified:
                name = _signal_for(process, self._name, self._outside and self._outside.name)
                targets.setdefault(name, []).append(process)
                self._note(process, is_handler=process.catches(name) and not is_shell(process))
            if identity in self._handlers and not is_half_over:
                sheltering.add(process.pid)
        self._store()
        return targets

    def _note(self, process: Process, is_handler: bool) -> None:
        self._notified.add(process.identity)
        self._waiting.discard(process.identity)
        if is_handler:
            self._handlers.add(process.identity)

    def _store(self) -> None:
        self._record["notified"] = _stored(self._notified)
        self._record["waiting"] = _stored(self._waiting)
        self._record["handlers"] = _stored(self._handlers)


def _stored(identities: set[Identity]) -> list[StoredIdentity]:
    return [list(identity) for identity in sorted(identities)]
