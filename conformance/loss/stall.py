"""A disk that stalls under a cancelled delivery, for long enough that a deadline passes."""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from signal import SIGCONT, SIGURG

from ..chaos import ours
from ..harness import Process, Run
from .aim import is_stopped, stop_on_change
from .inventory import walk

_RUNNER_STALLS, _WARDEN_STALLS = 3.0, 1.0


@contextlib.contextmanager
def stalled(run: Run, warden: Process, sources: Sequence[Path], lab: Path) -> Iterator[None]:
    """Enter it with the runner halted, and deal the blow inside.

    The thread that opens the next source is held until the warden deletes something in `lab`. Then
    the warden is held instead. So if it has given up on the runner, it is part of the way through
    a draft, and the runner is free to put the rest of that draft in place.
    """
    with contextlib.ExitStack() as stack:
        for path, status in walk(lab):
            if stat.S_ISDIR(status.st_mode):
                stop_on_change(_open(path, stack), fcntl.DN_DELETE, -warden.pid)
        for path, status in (entry for source in sources for entry in walk(source)):
            if stat.S_ISREG(status.st_mode):
                # Toil's step directories may be on their way out.
                with contextlib.suppress(FileNotFoundError):
                    _make_openers_wait(_open(path, stack))
        yield
        deadline = time.monotonic() + _RUNNER_STALLS
        while time.monotonic() < deadline and not is_stopped(warden.pid):
            if run.exited(within=0.02):
                break
    run.exited(within=_WARDEN_STALLS * is_stopped(warden.pid))
    for helper in ours.helpers(run.processes()):
        run.signal_descendant(helper, SIGCONT)


def _open(path: str, stack: contextlib.ExitStack) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor


def _make_openers_wait(file: int) -> None:
    """A lease holds only the thread that opens, where STOP would hold the runner's timers too."""
    fcntl.fcntl(file, fcntl.F_SETSIG, SIGURG)  # The usual notice, SIGIO, would kill the judge.
    with contextlib.suppress(BlockingIOError):  # The runner has this one open already.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
