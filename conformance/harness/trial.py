"""A private directory, user and environment for one experiment."""

import contextlib
import os
import pwd
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import default_services
from .reaper import Request
from .run import Launcher, Run, new_interpreter

CASES = Path(__file__).resolve().parents[1] / "cases"
_NOT_INHERITED = ("XDG_", "PYTHONUNBUFFERED")  # users' runners buffer their output


class Trial:
    """Owns a directory and the runs started in it; leaving the `with` block removes both.

    Runs start in `directory`, as `user` (root can name another), with `env`: the caller's
    environment with a private HOME, TMPDIR and registry, and this Python's scripts on PATH.
    """

    def __init__(self, user: str | None = None) -> None:
        self.user = user
        self.keep = False
        """Set this to keep the directory, with its logs."""
        # Images are named after it, and Docker refuses some of the names that mkdtemp gives.
        self.directory = Path(tempfile.gettempdir(), f"trial-{os.urandom(4).hex()}").resolve()
        self.directory.mkdir()
        self.directory.chmod(0o755)
        self._own(self.directory)
        self.name = self.directory.name
        self.mark = self.directory / "mark"
        self.tmp = self.mkdir("tmp")
        self.registry = self.directory / "registry"
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "HOME": str(self.mkdir("home")),
            "TMPDIR": str(self.tmp),
            "CWL_CLEANUP_DIR": str(self.registry),
            "TOIL_COORDINATION_DIR": str(self.mkdir("coordination")),
            "TOIL_HISTORY": "False",
            **({"USER": user, "LOGNAME": user} if user else {}),
        }
        self.env = default_services.hide(self.env, self.directory / "guards")
        self._runs: list[Run] = []
        self._deferred = contextlib.ExitStack()
        self.defer(self._remove)

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        with self._deferred:
            for run in self._runs:
                run.close()

    def defer(self, action: Callable[[], object]) -> None:
        """Call `action` at the end: after the runs are closed, before the directory goes."""
        self._deferred.callback(action)

    def mkdir(self, name: str) -> Path:
        (path := self.directory / name).mkdir(exist_ok=True)
        return self._own(path)

    def write(self, name: str, text: str) -> Path:
        (path := self.directory / name).write_text(text, "utf-8")
        return self._own(path)

    def case(self, name: str) -> Path:
        """A copy of `cases/NAME.cwl`: the trial's user may have no way into the checkout."""
        if not (copy := self.directory / "cases").exists():
            shutil.copytree(CASES, copy)
        return (copy / f"{name}.cwl").resolve(strict=True)

    def start(
        self,
        argv: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str | None] | None = None,
        *,
        max_files: int | None = None,
        launcher: Launcher = new_interpreter,
    ) -> Run:
        """Start `argv` in a new session. `env` adds to the trial's; None unsets a variable."""
        log = f"run{len(self._runs) + 1}"
        request = Request(
            argv=[os.fspath(word) for word in argv],
            env={k: v for k, v in {**self.env, **(env or {})}.items() if v is not None},
            cwd=str(self.directory),
            user=self.user,
            max_files=max_files,
            stdout=str(self.write(f"{log}.stdout", "")),
            stderr=str(self.write(f"{log}.stderr", "")),
        )
        self._runs.append(Run(request, launcher))
        return self._runs[-1]

    def _own(self, path: Path) -> Path:
        if self.user:
            user = pwd.getpwnam(self.user)
            os.chown(path, user.pw_uid, user.pw_gid)
        return path

    def _remove(self) -> None:
        if not self.keep:
            shutil.rmtree(self.directory, ignore_errors=True)
