"""A state directory, and the engines that live in it."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .base import Engine, Unavailable
from .cloud import S3, Kubernetes
from .cluster import Cluster
from .containers import Apptainer, Compose, ComposePlugin, Docker, Podman, Udocker
from .hosts import Mpi, Slurm, Wine
from .newer import HtCondor, NewerSlurm
from .sites import GridEngine, SiteSlurm

CLUSTERS: dict[str, type[Cluster]] = {
    kind.name: kind for kind in (SiteSlurm, GridEngine, S3, Kubernetes)
}
NEWER_CLUSTERS: dict[str, type[Cluster]] = {kind.name: kind for kind in (NewerSlurm, HtCondor)}
"""They need a Debian 13 root, so they run only when they are named."""
ALL_CLUSTERS = CLUSTERS | NEWER_CLUSTERS
ENGINES: dict[str, type[Engine]] = {
    "docker": Docker,
    "compose": Compose,
    "compose-plugin": ComposePlugin,
    "podman": Podman,
    "apptainer": Apptainer,
    "udocker": Udocker,
    "mpi": Mpi,
    "slurm": Slurm,
    "wine": Wine,
    **ALL_CLUSTERS,
}


class Testbed:
    """Engines stay up for the next user of the directory, until `down`.

    There is no default directory: naming one is the consent to start daemons and add a user.
    """

    __test__ = False

    def __init__(self, state: Path | None = None) -> None:
        named = state or os.environ.get("CWL_TESTBED")
        self._state = Path(named).resolve() if named else None
        self._known: dict[str, Engine | str] = {}

    @property
    def state(self) -> Path:
        if self._state is None:
            raise Unavailable("set CWL_TESTBED to a short path where the engines may keep state")
        return self._state

    def up(self, name: str) -> Engine:
        """The engine, started if need be. Raises `Unavailable`."""
        if name not in self._known:
            try:
                self._known[name] = self._start(ENGINES[name](self.state))
            except Unavailable as error:
                self._known[name] = f"{name} is unavailable: {error}"
        if isinstance(known := self._known[name], str):
            raise Unavailable(known)
        return known

    def cluster(self, name: str) -> Cluster:
        """One of `ALL_CLUSTERS`, which its `use` will start. Raises `Unavailable`."""
        cluster = ALL_CLUSTERS[name](self.state)
        if reason := cluster.why_unavailable():
            raise Unavailable(f"{name} is unavailable: {reason}")
        return cluster

    def down(self) -> None:
        """Stop every engine in the directory, whoever started it."""
        self._known.clear()
        failures = []
        with self._lock():
            for kind in ENGINES.values():
                try:
                    kind(self.state).down()
                except Unavailable as error:
                    failures.append(str(error))
        if failures:
            raise RuntimeError("\n".join(failures))

    def _start(self, engine: Engine) -> Engine:
        if sys.platform != "linux":
            raise Unavailable("it needs Linux")
        if reason := engine.why_unavailable():
            raise Unavailable(reason)
        with self._lock():
            if not engine.is_up():
                engine.up()
        return engine

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """One lock for all engines, since they build their images from the same files."""
        self.state.mkdir(parents=True, exist_ok=True)
        with (self.state / "lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
