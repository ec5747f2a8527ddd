"""In a process that is one run: a whole command as its only step, under one keeper."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence

from ..core.steps import StepSpec
from .exits import die, exit_code
from .log import warn
from .run import Run

_RUNS_HANDLERS_EVERY = 1.0
_PASSED_ON = ("SIGUSR1", "SIGUSR2")


def note_unpatched(run: Run, problem: str, remedy: str) -> None:
    """The command is a runner that we cannot patch. Say so now, and in the verdict."""
    run.claim_only_processes()
    warn(
        f"{problem}. For now it runs under one keeper: its processes are ended, but its "
        f"containers, batch jobs and cache are not protected. To mend: {remedy}"
    )


def keep(run: Run, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Block until it is over, and return the exit code. Main thread only. Raises `Cancelled`."""
    spec = StepSpec.tool(run.settings)._replace(shares_terminal=True)
    try:
        process = run.spawn(spec, argv, env=env, pass_fds=run.inherit)
    except OSError as error:
        warn(f"cannot run {argv[0]}: {error.strerror}")
        run.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
        return run.exit_status
    for name in _PASSED_ON:
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: process.send_signal(number))
    # A signal that comes just before the wait blocks does not interrupt it, and its handler would
    # not run until the command had exited.
    while not process.step.ended.wait(_RUNS_HANDLERS_EVERY):
        pass
    run.exit_status = status = process.wait()
    if status < 0 and run.settings.exit_by != "status":
        run.close()
        # The signal that killed the command may have been sent to us too. Then the run is
        # cancelled, and exits as any cancelled run does.
        if not run.cancellation.cause:
            die(status)
    return exit_code(status)
