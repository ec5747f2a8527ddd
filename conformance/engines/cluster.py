"""What the beds with hosts of their own and an ordinary user have in common.

with Testbed().cluster("site-slurm").use(DOCKER="1") as bed:
    bed.run("head", "sbatch", "--wrap=sleep 1000")
    wait_for(lambda: bed.processes(), "the job's process")
    print(bed.jobs(), bed.containers())
"""

import abc
import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

from ..harness import Process
from ..harness.run import PATIENCE
from . import host_processes
from .base import Engine
from .waiting import wait_for

HEAD = "head"
UID = 4242
"""That of alice, who exists only on the beds' hosts."""

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_NOT_FOR_DAEMONS = ("CWL_CLEANUP", "PYTHON", "AWS_", "TOIL_", "DOCKER", "SLURM_", "EPILOG")


class Job(NamedTuple):
    """An entry of the scheduler's own listing."""

    id: str
    state: str
    host: str | None
    """Where it runs, or the only node where it may."""
    name: str


class PythonEnvironment(NamedTuple):
    name: str
    requirements: tuple[str, ...]


class Cluster(Engine):
    """testbed/hosts.sh says what a host is. Pids here are the machine's, not the host's own."""

    programs: ClassVar[tuple[str, ...]] = ("ip", "nsenter", "pgrep", "setpriv", "bindfs")
    python: ClassVar[PythonEnvironment]
    nodes: ClassVar[tuple[str, ...]] = ("n1", "n2")
    slots: ClassVar[int] = 4
    """How many small jobs run at once."""
    controller: ClassVar[str | None] = None
    """The name of the scheduler's central process, if there is a scheduler."""
    gets_every_job: ClassVar[bool] = True
    """Whether each job that Toil issues is sure to reach the scheduler while others run."""
    offers_docker: ClassVar[bool] = False
    kill_gives_notice: ClassVar[bool] = True
    """Whether a job gets a signal that it can handle when the scheduler removes it."""

    @property
    def directory(self) -> Path:
        return self.state / self.name

    @property
    def home(self) -> Path:
        """The user's home and working directory, at the same path here and on every host."""
        return self.directory / "home"

    @property
    def bin(self) -> Path:
        """Holds Toil, cwltool and this checkout's cwl-cleanup."""
        return self.state / "envs" / self.python.name / "bin"

    def tmp(self, host: str) -> Path:
        """That host's /tmp, as seen from outside."""
        return self.directory / "tmp" / host

    def scratch(self, host: str) -> list[Path]:
        """Where the jobs on that host have their temporary directories, as seen from outside."""
        return [self.tmp(host)]

    # Starting and stopping.

    @contextlib.contextmanager
    def use(self, **options: str) -> Iterator["Cluster"]:
        """The bed with this checkout's code, no job, and an empty home, for one user at a time.

        `options` are the variables of its script, such as DOCKER="1". It is started anew if they
        have changed or a node has died. What the user left is ended afterwards; the home stays.
        """
        self.state.mkdir(parents=True, exist_ok=True)
        with (self.state / "clusters.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_up() and self.options == options:
                self._install()
                self._end_work()
            else:
                self.up(**options)
            self._remove_files()
            try:
                yield self
            finally:
                if self.is_up():
                    self._end_work()
                else:
                    self.down()

    @property
    def options(self) -> dict[str, str]:
        """Those that it was started with."""
        return dict(json.loads((self.directory / "options.json").read_text()))

    @property
    def has_docker(self) -> bool:
        return self.offers_docker and bool(self.options.get("DOCKER"))

    def up(self, **options: str) -> None:
        self._install()
        (self.directory / "options.json").unlink(missing_ok=True)
        env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_FOR_DAEMONS)}
        try:
            self._script(f"{self.name}-up.sh", env=env | options | {"SHARE": str(self.bin.parent)})
        except BaseException:
            self.down()
            raise
        (self.directory / "options.json").write_text(json.dumps(options))

    def down(self) -> None:
        if self.directory.exists():
            self._script("hosts-down.sh", self.directory)

    def is_up(self) -> bool:
        started = (self.directory / "options.json").exists()
        return started and self.hosts() == [HEAD, *self.nodes]

    def _install(self) -> None:
        self._script("environment.sh", self.bin.parent, *self.python.requirements)

    def _end_work(self) -> None:
        def is_idle() -> bool:
            left = [process for found in self.processes().values() for process in found]
            host_processes.send(left, signal.SIGKILL)
            if jobs := self.jobs():
                self.remove_jobs(jobs)
            containers = self.containers()
            for host, names in containers.items():
                self.run(host, "docker", "rm", "--force", *names, check=False)
            return not (left or jobs or containers)

        wait_for(is_idle, f"an idle {self.name}")

    def _remove_files(self) -> None:
        for folder in (self.home, *map(self.tmp, self.hosts())):
            for path in folder.iterdir():
                if folder == self.home or path.lstat().st_uid == UID:
                    if path.is_dir() and not path.is_symlink():
                        shutil.rmtree(path)
                    else:
                        path.unlink()

    # Acting on its hosts.

    def run(
        self,
        host: str,
        *argv: str | Path,
        root: bool = False,
        env: dict[str, str] | None = None,
        check: bool = True,
        timeout: float = PATIENCE,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command on that host, as the user unless `root`."""
        done = subprocess.run(
            self._command(host, argv, root),
            env=self._variables(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise RuntimeError(f"{argv} exited {done.returncode} on {host}: {done.stderr}")
        return done

    def start(
        self, host: str, *argv: str | Path, log: Path, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a command as the user. The result is its parent, which ends as the command does."""
        with log.open("ab") as output:
            return subprocess.Popen(
                self._command(host, argv, root=False),
                env=self._variables(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def mkdir(self, name: str) -> Path:
        """A directory of the user's, in the home."""
        path = self.home / name
        path.mkdir(exist_ok=True)
        os.chown(path, UID, UID)
        return path

    def write(self, name: str, text: str, mode: int = 0o644) -> Path:
        """A file of the user's, in the home."""
        path = self.home / name
        path.write_text(text)
        path.chmod(mode)
        os.chown(path, UID, UID)
        return path

    def _command(self, host: str, argv: tuple[str | Path, ...], root: bool) -> list[str | Path]:
        return [self.directory / "on", host, *([] if root else [self.directory / "alice"]), *argv]

    def _variables(self, extra: dict[str, str] | None) -> dict[str, str]:
        # Nothing is inherited, because Toil copies the leader's environment into the job store.
        path = f"{self.bin}:{_SYSTEM_PATH}"
        return {"PATH": path, "LANG": "C.UTF-8", "TOIL_HISTORY": "False", **(extra or {})}

    # Looking from outside.

    def hosts(self) -> list[str]:
        """Those that are alive."""
        return [host for host in (HEAD, *self.nodes) if self._init(host)]

    def processes(self) -> dict[str, list[Process]]:
        """The user's processes on each host that has any, in containers and pods too."""
        found = {
            host: [p for p in self.all_processes(host) if host_processes.user_of(p) == UID]
            for host in self.hosts()
        }
        return {host: processes for host, processes in found.items() if processes}

    def all_processes(self, host: str) -> list[Process]:
        """Every user's, parents first."""
        return host_processes.beside(init) if (init := self._init(host)) else []

    def containers(self) -> dict[str, list[str]]:
        """The names of Docker's containers, stopped ones included, on each node that has any."""
        nodes = [host for host in self.hosts() if host != HEAD] if self.has_docker else []
        listing = ("docker", "ps", "--all", "--format={{.Names}}")
        found = {node: self.run(node, *listing, root=True).stdout.split() for node in nodes}
        return {node: names for node, names in found.items() if names}

    @abc.abstractmethod
    def jobs(self) -> list[Job]:
        """What the scheduler holds that is not over."""

    @abc.abstractmethod
    def remove_jobs(self, jobs: list[Job]) -> None:
        """Have the scheduler drop them, as its administrator would."""

    def _init(self, host: str) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.directory / f"{host}.pid").read_text())
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            return pid if f"BED_MARK={self.directory}".encode() in variables else None
        return None

    # Faults.

    def kill_node(self, node: str) -> None:
        """As if its power had failed. The next `use` starts the bed anew."""
        processes = self.all_processes(node)
        # When PID 1 goes, the kernel ends the rest, and none of them gets to react.
        host_processes.send((p for p in processes if p.pid == self._init(node)), signal.SIGKILL)
        wait_for(lambda: not any(map(host_processes.is_alive, processes)), f"the death of {node}")

    def controller_away(self) -> contextlib.AbstractContextManager[None]:
        """The scheduler's controller takes connections, and answers none until the block ends."""
        return self._stopped(self._daemons(self.controller or "a controller"))

    @abc.abstractmethod
    def job_store(self, can_hang: bool = False) -> str:
        """The locator of a new job store."""

    @abc.abstractmethod
    def store_hung(self) -> contextlib.AbstractContextManager[None]:
        """Every call to a store that `can_hang` blocks until the block ends."""

    def _daemons(self, program: str) -> list[Process]:
        """Root's processes with that name among the first two words of their command."""
        found = [
            process
            for host in self.hosts()
            for process in self.all_processes(host)
            if program in map(os.path.basename, process.command.split()[:2])
            and host_processes.user_of(process) != UID
        ]
        if not found:
            raise LookupError(f"{program} is not running on {self.name}")
        return found

    @contextlib.contextmanager
    def _stopped(self, processes: list[Process]) -> Iterator[None]:
        try:
            host_processes.send(processes, signal.SIGSTOP)
            yield
        finally:
            host_processes.send(processes, signal.SIGCONT)
