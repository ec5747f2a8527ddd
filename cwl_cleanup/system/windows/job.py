"""A step's processes on Windows, in the warden or in `reap`."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import os
import subprocess
from collections.abc import Sequence
from typing import Any

import psutil
import win32api
import win32con
import win32job

from ..interface import DENIED, Child, EventLoop, Platform, Process, Tree
from ..process_table import ProcessTable

SENDER = os.path.join(os.path.dirname(__file__), "sender.py")
_SENDS_WITHIN = 10.0


class JobTree(Tree):
    """A Job Object, which no process can leave."""

    def __init__(self, system: Platform, reactor: EventLoop) -> None:
        self._system = system
        self._reactor = reactor
        self._leader = 0
        create: Any = win32job.CreateJobObject  # its stub says that it returns nothing
        self._job = create(None, "")
        limits = win32job.QueryInformationJobObject(
            self._job, win32job.JobObjectExtendedLimitInformation
        )
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(
            self._job, win32job.JobObjectExtendedLimitInformation, limits
        )

    def spawn(self, argv: Sequence[Any], mark: int | None, own_group: bool, **popen: Any) -> Child:
        # Suspended until it is in the job, or a child that it made first would be outside.
        child = self._reactor.start_child(argv, creationflags=win32con.CREATE_SUSPENDED, **popen)
        try:
            rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            win32job.AssignProcessToJobObject(
                self._job, win32api.OpenProcess(rights, False, child.pid)
            )
            psutil.Process(child.pid).resume()
        except Exception as error:
            child.kill()
            raise OSError(f"cannot put the command in a Job Object: {error}") from error
        self._leader = child.pid
        return child

    def _pids(self) -> list[int]:
        return list(
            win32job.QueryInformationJobObject(self._job, win32job.JobObjectBasicProcessIdList)
        )

    def members(self, thorough: bool = False) -> list[Process]:
        found = list(filter(None, map(self._system.process, self._pids())))
        return ProcessTable(found).families(found)

    def is_empty(self) -> bool:
        return not self._pids()

    async def notify(self, targets: list[Process], others: list[Process], name: str) -> str:
        """Whatever the signal's name: it is the one event that can be aimed at a process group."""
        pids = [str(process.pid) for process in targets]
        argv = [*self._system.python(), SENDER, "CTRL_BREAK_EVENT", str(self._leader), *pids]
        result = await self._reactor.call(argv, self._reactor.after(_SENDS_WITHIN))
        if result.status != 0:
            raise OSError(f"CTRL_BREAK_EVENT was not sent: {result.errors}")
        return "CTRL_BREAK_EVENT"

    def kill(self, targets: list[Process], others: list[Process]) -> list[Process]:
        if others:
            return _kill_each(self._system, targets)
        win32job.TerminateJobObject(self._job, 1)
        return []

    def close(self) -> None:
        if not self.is_empty():  # what is left has been spared, or could not be killed anyway
            information = win32job.JobObjectExtendedLimitInformation
            limits = win32job.QueryInformationJobObject(self._job, information)
            limits["BasicLimitInformation"]["LimitFlags"] = 0
            win32job.SetInformationJobObject(self._job, information, limits)
        self._job.Close()


class ClosedJob(Tree):
    """The warden's death closed the job, which killed its processes. This only confirms that."""

    def __init__(self, system: Platform, known: Sequence[Sequence[int]]) -> None:
        self._system = system
        self._known = known

    def spawn(
        self, argv: Sequence[Any], mark: int | None, own_group: bool, **popen: Any
    ) -> subprocess.Popen[bytes]:
        raise OSError("the job is closed")

    def members(self, thorough: bool = False) -> list[Process]:
        return list(dict.fromkeys(filter(None, map(self._system.find, self._known))))

    def is_empty(self) -> bool:
        return not self.members()

    async def notify(self, targets: list[Process], others: list[Process], name: str) -> str:
        raise OSError("the job is closed")

    def kill(self, targets: list[Process], others: list[Process]) -> list[Process]:
        return _kill_each(self._system, targets)


def _kill_each(system: Platform, targets: list[Process]) -> list[Process]:
    return [process for process in targets if system.send_signal(process, "SIGKILL") == DENIED]
