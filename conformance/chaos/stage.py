"""What the trials of one slice share: fork servers, a PATH, Docker and a bystander container."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from ..engines import Engine, Testbed
from ..engines.containers import IMAGE, DockerLike
from ..harness import Launcher
from ..warm import WarmServer

_ENGINE_CLIENTS = ("docker", "podman", "squeue", "qstat")


class Stage:
    """Each part is started when a trial first needs it. Any thread may ask."""

    def __init__(self, engines: Callable[[str], Engine] | None = None) -> None:
        self._engines = engines or Testbed().up
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()
        self._servers: dict[str, WarmServer] = {}
        self._docker: tuple[DockerLike, str] | None = None
        self._programs = Path(self._stack.enter_context(tempfile.TemporaryDirectory("", "chaos-")))
        _link_programs(self._programs)

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def path(self) -> str:
        """A PATH with no engine's client, so that `reap` asks no engine that is not the trial's."""
        return os.pathsep.join([str(Path(sys.executable).parent), str(self._programs)])

    def launcher(self, toil: bool = False) -> Launcher:
        name = f"{__package__}.preloaded.{'toil' if toil else 'cwltool'}_server"
        with self._lock:
            if name not in self._servers:
                self._servers[name] = self._stack.enter_context(WarmServer.start(name))
            return self._servers[name].launcher

    def docker(self) -> tuple[DockerLike, str]:
        """The engine, and the id of a container of the tools' image that must outlive each run."""
        with self._lock:
            if self._docker is None:
                engine = self._engines("docker")
                assert isinstance(engine, DockerLike)
                owner = self._stack.enter_context(engine.trial())
                argv = ["docker", "run", "--detach", "--net=none", IMAGE, "sleep", "1000000"]
                self._docker = engine, engine.call(*argv, env=owner.env).stdout.strip()
            return self._docker


def _link_programs(directory: Path) -> None:
    linked = set(_ENGINE_CLIENTS)
    for folder in filter(os.path.isdir, map(os.path.abspath, os.get_exec_path())):
        for name in set(os.listdir(folder)) - linked:
            os.symlink(os.path.join(folder, name), directory / name)
            linked.add(name)
