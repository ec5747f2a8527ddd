"""Work on a file system that may hang, for the event loop of the warden or a command.

A call into a dead mount can block for ever, and not even KILL ends it. A thread that is stuck
there keeps its whole process from exiting, so the work is done in a forked child.
"""

from __future__ import annotations

import gc
import json
import mmap
import os
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar, cast

from ..core import limits
from ..core.loop import Deadline, never
from . import system
from .reactor import Reactor

T = TypeVar("T")

Progress = Callable[[str], None]
"""To be called with each path before it is touched."""

_PAGE = 4096
_DIES_WITHIN = 0.1


def ignore_progress(path: str) -> None:
    """A `Progress` for work that nobody is waiting for."""


async def run_isolated(
    reactor: Reactor, work: Callable[[Progress], T], deadline: Deadline = never
) -> T:
    """What `work` returns, which must survive JSON. Raises OSError if it failed.

    Until the deadline, it may go on as long as it makes progress. Otherwise
    this raises TimeoutError, naming the path.
    """
    if not system.can_fork:
        return work(ignore_progress)
    with mmap.mmap(-1, _PAGE) as shared, system.scratch_file() as answer:
        with system.shielded():
            if (pid := os.fork()) == 0:
                _work_and_exit(work, shared, answer)
        reactor.helpers.add(pid)
        child, seen = system.process(pid), shared[:]
        stalled = reactor.after(limits.FILE_SYSTEM_ANSWERS_WITHIN)
        while child and not await reactor.wait_exit(child, reactor.after(1, deadline)):
            if seen != shared[:]:
                seen, stalled = shared[:], reactor.after(limits.FILE_SYSTEM_ANSWERS_WITHIN)
            if reactor.passed(stalled) or reactor.passed(deadline):
                system.send_signal(child, "SIGKILL")
                await reactor.wait_exit(child, reactor.after(_DIES_WITHIN))
                reactor.reap()
                path = os.fsdecode(seen[8:].partition(b"\0")[0])
                raise TimeoutError(f"the file system of {path} does not answer")
        reactor.reap()
        answer.seek(0)
        try:
            failure, result = json.load(answer)
        except ValueError:
            raise OSError("the process that was doing it died") from None
    if failure:
        raise OSError(failure)
    return cast(T, result)


def _work_and_exit(work: Callable[[Progress], T], shared: mmap.mmap, answer: IO[bytes]) -> NoReturn:
    count = 0

    def progress(path: str) -> None:
        nonlocal count
        count += 1
        note = count.to_bytes(8, "big") + os.fsencode(path)[: _PAGE - 9] + b"\0"
        shared[: len(note)] = note

    try:
        # If we get stuck, we must not hold the registry's lock, or anyone's socket or pipe.
        gc.freeze()
        system.close_files_except([answer.fileno()])
        outcome: tuple[str | None, T | None]
        try:
            outcome = None, work(progress)
        except Exception as error:
            outcome = str(error) or repr(error), None
        answer.write(json.dumps(outcome).encode())
        answer.flush()
    finally:
        os._exit(0)
