"""A `Popen` whose process is started by a keeper.

Only the three methods that touch the operating system are replaced, so pipes, text mode and
`communicate` are the standard library's own.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..core.validation import Json
from ..system import system
from ..system.channel import to_wire
from .connection import StepHandle

if TYPE_CHECKING:
    from .scope import Scope

_CODE = subprocess.Popen._execute_child.__code__  # type: ignore[attr-defined]
_PARAMETERS = _CODE.co_varnames[1 : _CODE.co_argcount]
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
UNKNOWN_STATUS = -9


class KeptPopen(subprocess.Popen):  # type: ignore[type-arg]
    """It counts as running until nothing of its step is left."""

    def __init__(
        self, scope: Scope, step: StepHandle, launch: Json, args: Any, **options: Any
    ) -> None:
        self.step = step
        self._scope = scope
        self._launch = launch
        super().__init__(args, **options)

    def _execute_child(self, *values: Any) -> None:
        given = dict(zip(_PARAMETERS, values, strict=True))
        pipes = [
            given[n] for n in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        ]
        try:
            for name, default in _UNSUPPORTED.items():
                if given.get(name, default) != default:
                    raise ValueError(f"{name} is not supported for a process in a Scope")
            if set(given["pass_fds"]) - set(self._launch["inherit"]):
                raise ValueError("pass_fds is not supported for a process in a Scope")
            with _stdio(given) as stdio:
                self._scope._start(self.step, self._launch | _describe(given), stdio)
        finally:
            self._close_pipe_fds(*pipes)  # type: ignore[attr-defined]
        self.pid = self.step.pid

    def _internal_poll(self, *_: Any, **__: Any) -> int | None:
        if self.step.ended.is_set():
            self.returncode = UNKNOWN_STATUS if self.step.status is None else self.step.status
        return self.returncode

    def _wait(self, timeout: float | None) -> int | None:
        if not self.step.ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        status = self._internal_poll()
        if not self._scope.report:
            self._scope._checkpoint()
        return status

    def stop(self, reason: str, grace: float | None = None) -> None:
        """End the whole step: notify, wait, terminate, confirm."""
        if not self.step.ended.is_set():
            self._scope._send(
                {"type": "stop", "id": self.step.id, "reason": reason, "grace": grace}
            )

    def terminate(self) -> None:
        self.stop("it was terminated")

    def kill(self) -> None:
        self.stop("it was killed", 0)

    def send_signal(self, sig: int) -> None:
        if not self.step.ended.is_set():
            self._scope._send(
                {"type": "signal", "id": self.step.id, "name": signal.Signals(sig).name}
            )


def _describe(given: Json) -> Json:
    args, env, cwd = given["args"], given["env"], given["cwd"]
    is_one_word = isinstance(args, (str, bytes, os.PathLike))
    executable = given["executable"]
    if not (executable or given["shell"]):
        executable = system.locate(os.fsdecode(args if is_one_word else args[0]))
    try:
        here = os.getcwd()
    except FileNotFoundError:  # a child could have inherited it; the keeper cannot enter it
        here = os.sep
    return {
        "argv": to_wire(args) if is_one_word else [to_wire(word) for word in args],
        "executable": executable and to_wire(executable),
        "shell": bool(given["shell"]),
        "env": {to_wire(k): to_wire(v) for k, v in (os.environ if env is None else env).items()},
        "cwd": to_wire(here if cwd is None else os.path.join(here, os.fsdecode(cwd))),
    }


@contextlib.contextmanager
def _stdio(given: Json) -> Iterator[list[int]]:
    with contextlib.ExitStack() as stack:
        files = []
        for number, name in enumerate(("p2cread", "c2pwrite", "errwrite")):
            file = number if given[name] == -1 else int(given[name])
            if file == number and not _is_open(file):
                file = system.as_popen_handle(stack.enter_context(open(os.devnull, "r+b")).fileno())
            files.append(file)
        yield files


def _is_open(standard_stream: int) -> bool:
    """If it was closed, its number may since have gone to a file of ours, never inheritable."""
    try:
        return os.get_inheritable(standard_stream)
    except OSError:
        return False
