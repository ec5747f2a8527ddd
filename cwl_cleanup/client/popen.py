"""In the runner: a `Popen` whose process is started by a keeper.

Only the methods that touch the operating system are replaced, so pipes, text mode and
`communicate` are the standard library's own.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.messages import Command, StepOrder
from ..system import system
from ..system.channel import to_wire
from ..system.working_directory import working_directory
from .step import StepHandle

_UNSUPPORTED = {
    "preexec_fn": None,
    "start_new_session": False,
    "process_group": -1,
    "uid": None,
    "gid": None,
    "gids": None,
    "umask": -1,
    "restore_signals": True,
    "startupinfo": None,
    "creationflags": 0,
}
_PIPES = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
UNKNOWN_STATUS = -9


def program_name(argv: Any) -> str:
    """All that is stored of a command line, because the rest may hold secrets."""
    first = argv if isinstance(argv, (str, bytes, os.PathLike)) else argv[0]
    return os.path.basename((os.fsdecode(first).split() or [""])[0])


class StepPopen(subprocess.Popen):  # type: ignore[type-arg]
    """It counts as running until nothing of its step is left. `Run.spawn` makes it.

    The methods that send a signal never block, and are safe in a signal handler.
    """

    def __init__(
        self,
        step: StepHandle,
        start: Callable[[Command, Sequence[int]], None],
        post: Callable[[StepOrder], None],
        check: Callable[[], None],
        args: Any,
        /,
        **options: Any,
    ) -> None:
        """`check` is called at the end of each wait, and raises if the run is cancelled."""
        self.step = step
        self._start = start
        self._post = post
        self._check = check
        self._runner = os.getpid()
        super().__init__(args, **options)

    def stop(self, reason: str, grace: float | None = None) -> None:
        """End the whole step: notify, wait, terminate, confirm. It then counts as `stopped`."""
        if not self.step.ended.is_set():
            self._post({"type": "stop", "id": self.step.id, "reason": reason, "grace": grace})

    def terminate(self) -> None:
        self.stop("it was terminated")

    def kill(self) -> None:
        self.stop("it was killed", 0)

    def send_signal(self, sig: int) -> None:
        if not self.step.ended.is_set():
            self._post({"type": "signal", "id": self.step.id, "name": signal.Signals(sig).name})

    def _execute_child(self, *values: Any) -> None:
        # Its parameters differ between Python versions and platforms, so we read their names.
        code = super()._execute_child.__code__  # type: ignore[misc]
        given = dict(zip(code.co_varnames[1 : code.co_argcount], values, strict=True))
        try:
            for name, default in _UNSUPPORTED.items():
                if given.get(name, default) != default:
                    raise ValueError(f"{name} is not supported for a process in a Scope")
            with contextlib.ExitStack() as opened:
                self._start(_command(given), _stdio(given, opened))
        finally:
            self._close_pipe_fds(*(given[name] for name in _PIPES))  # type: ignore[attr-defined]
        self.pid = self.step.pid

    def _internal_poll(self, *_: Any, **__: Any) -> int | None:
        if self.step.ended.is_set():
            self.returncode = UNKNOWN_STATUS if self.step.status is None else self.step.status
        return self.returncode

    def _wait(self, timeout: float | None) -> int | None:
        if os.getpid() != self._runner:
            # A forked child has no thread to hear of the end. `Popen` gives it a status of 0 too.
            self.returncode = self._internal_poll() or 0
            return self.returncode
        if not self.step.ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        status = self._internal_poll()
        self._check()
        return status


def _command(given: Mapping[str, Any]) -> Command:
    args, env, cwd = given["args"], given["env"], given["cwd"]
    is_one_word = isinstance(args, (str, bytes, os.PathLike))
    executable = given["executable"]
    if not (executable or given["shell"]):
        executable = system.locate(os.fsdecode(args if is_one_word else args[0]))
    cwd = "" if cwd is None else os.fsdecode(cwd)
    if not os.path.isabs(cwd):
        cwd = os.path.join(working_directory() or "", cwd)
    return {
        "argv": to_wire(args) if is_one_word else [to_wire(word) for word in args],
        "executable": executable and to_wire(executable),
        "shell": bool(given["shell"]),
        "env": {to_wire(k): to_wire(v) for k, v in (os.environ if env is None else env).items()},
        "cwd": to_wire(cwd),
    }


def _stdio(given: Mapping[str, Any], opened: contextlib.ExitStack) -> list[int]:
    files = []
    for number, name in enumerate(("p2cread", "c2pwrite", "errwrite")):
        file = number if given[name] == -1 else int(given[name])
        if file == number and not _is_open(file):
            nothing = opened.enter_context(open(os.devnull, "r+b"))  # noqa: SIM115
            file = system.as_popen_handle(nothing.fileno())
        files.append(file)
    return files


def _is_open(standard_stream: int) -> bool:
    """If it was closed, its number may since have gone to a file of ours, never inheritable."""
    try:
        return os.get_inheritable(standard_stream)
    except OSError:
        return False
