"""What every engine offers."""

import abc
import os
import shutil
import subprocess
from pathlib import Path
from typing import ClassVar

from ..harness import Trial

SCRIPTS = Path(__file__).resolve().parents[1] / "testbed"


class Unavailable(Exception):
    """The engine cannot run here; the message says why."""


class Engine(abc.ABC):
    name: ClassVar[str]
    programs: ClassVar[tuple[str, ...]] = ()
    """What must be on PATH to bring it up."""
    needs_root: ClassVar[bool] = True
    user: ClassVar[str | None] = None
    """The only user who can use it, if there is one."""

    def __init__(self, state: Path) -> None:
        self.state = state

    @property
    def prefix(self) -> list[str]:
        """What goes in front of a runner's command in a trial."""
        return []

    def environment(self, path: str) -> dict[str, str]:
        """The variables that lead a client to this engine, given the current PATH."""
        return {}

    def flags(self, runner: str) -> list[str]:
        """The options that make `runner` (cwltool or toil-cwl-runner) use this engine."""
        return []

    def trial(self) -> Trial:
        """A trial that is set up for this engine."""
        trial = Trial(self.user)
        self.attach(trial)
        return trial

    def attach(self, trial: Trial) -> None:
        """Let `trial` use this engine, and remove what it made there when it ends."""
        trial.env.update(self.environment(trial.env["PATH"]))
        trial.defer(lambda: self.remove(trial))

    def leftovers(self, trial: Trial) -> list[str]:
        """What the engine holds for `trial` now, running or not, by its own listing."""
        return []

    def remove(self, trial: Trial) -> None:  # noqa: B027
        """Remove the trial's leftovers, if they would outlive its processes and its directory."""

    @abc.abstractmethod
    def is_up(self) -> bool: ...

    def why_unavailable(self) -> str | None:
        if self.needs_root and os.geteuid() != 0:
            return "it needs root"
        if missing := [name for name in self.programs if not shutil.which(name)]:
            return f"{', '.join(missing)} not found (see conformance/testbed/install.sh)"
        return None

    def up(self) -> None:
        self._script(f"{self.name}-up.sh")

    def down(self) -> None:
        if (SCRIPTS / f"{self.name}-down.sh").exists() and (self.state / self.name).exists():
            self._script(f"{self.name}-down.sh")

    def call(
        self, *argv: str, check: bool = True, env: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run one of the engine's clients, outside any trial."""
        done = subprocess.run(
            [*self._client_prefix(), *argv],
            env={**os.environ, **self.environment(os.environ["PATH"]), **(env or {})},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(argv)} exited {done.returncode}: {done.stderr}")
        return done

    def _client_prefix(self) -> list[str]:
        return self.prefix

    def _script(self, name: str, *arguments: str | Path, env: dict[str, str] | None = None) -> None:
        """Run one of testbed/, by default on the state directory."""
        # A file, not a pipe: a daemon that inherited the pipe would keep us reading for ever.
        log = self.state / f"{name}.log"
        with log.open("w") as output:
            status = subprocess.call(
                [SCRIPTS / name, *(arguments or [self.state])],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if status:
            raise Unavailable(f"{name} exited {status}: {log.read_text()[-2000:]}")
