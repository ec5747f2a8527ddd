"""A script that starts a runner in a given state, as a user's shell or scheduler might.

start.py unusual|foreground|background COMMAND...
"""

import ctypes
import fcntl
import os
import resource
import signal
import sys
import termios
from pathlib import Path
from typing import NoReturn

_PR_SET_TIMERSLACK, _PR_SET_NO_NEW_PRIVS, _ADDR_NO_RANDOMIZE = 29, 38, 0x40000


def _execute(argv: list[str]) -> NoReturn:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python has ignored them.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def with_unusual_attributes(argv: list[str]) -> NoReturn:
    """A default value would not show whether the tool inherited it or was given a new one."""
    os.umask(0o027)
    os.nice(1)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for limit, soft in (
        (resource.RLIMIT_NOFILE, 700),
        (resource.RLIMIT_CPU, 9000),
        (resource.RLIMIT_FSIZE, 1 << 33),
        (resource.RLIMIT_STACK, 7 << 20),
    ):
        resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTSTP:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH, signal.SIGURG, signal.SIGRTMIN])
    score = Path("/proc/self/oom_score_adj")
    score.write_text(str(min(int(score.read_text()) + 123, 1000)))
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_TIMERSLACK, 70_000, 0, 0, 0)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    libc.personality(_ADDR_NO_RANDOMIZE)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 40)
    os.environ.update(EMPTY="", NOT_ASCII="é€", TWO_LINES="a\nb=c")
    _execute(["ionice", "-c2", "-n6", *argv])


def at_a_terminal(argv: list[str], foreground: bool) -> NoReturn:
    """Run it as a shell runs a job. This process must lead its session."""
    keyboard, tty = os.openpty()
    fcntl.ioctl(tty, termios.TIOCSCTTY, 0)
    os.write(keyboard, b"typed\n" * 3)
    if (job := os.fork()) == 0:
        os.setpgid(0, 0)
        if foreground:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(tty, os.getpid())
            signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        for number in 0, 2:  # The output object stays apart, as after `> outputs.json`.
            os.dup2(tty, number)
        _execute(argv)
    os.close(tty)
    # Linux gives EIO once nothing has the terminal open.
    try:
        while shown := os.read(keyboard, 1 << 16):
            os.write(2, shown)
    except OSError:
        pass
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))


if __name__ == "__main__":
    if sys.argv[1] == "unusual":
        with_unusual_attributes(sys.argv[2:])
    at_a_terminal(sys.argv[2:], foreground=sys.argv[1] == "foreground")
