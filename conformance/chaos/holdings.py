"""What a tool can hold besides processes, how it gets each, and how each is seen from outside."""

import contextlib
import ctypes
import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..engines.containers import IMAGE

Holding = Literal[
    "teardown",
    "secret",
    "shared-memory",
    "docker-run",
    "docker-exec",
    "run-detached",
    "compose-detached",
]

DETACHED: tuple[Holding, ...] = ("run-detached", "compose-detached")
OWN_CLIENTS: tuple[Holding, ...] = ("docker-run", "docker-exec", *DETACHED)
SECRET_FILE, SCRATCH_FILE = "secret.txt", "scratch.txt"

_MOST_STEPS = 4
_IPC_RMID = 0

# It closes its stdout when it has both kinds of segment, and the tool waits for that.
_SEGMENT_HOLDER = """\
import ctypes, mmap, os, sys, time
assert ctypes.CDLL(None).shmget(int(sys.argv[1]), 4096, 0o3600) >= 0
file = os.open(sys.argv[2], os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
os.ftruncate(file, 4096)
memory = mmap.mmap(file, 4096)
memory[0] = 1
os.close(1)
time.sleep(1000)
"""


@dataclass(frozen=True)
class Place:
    """A trial's directory, whose random name tells its holdings from those of other trials."""

    directory: Path
    shared_container: str = ""
    """A running container that is not the run's, for `docker exec`."""
    docker_variables: tuple[str, ...] = ()
    """What leads a tool's own client to the trial's engine, as NAME=VALUE."""

    @property
    def _number(self) -> int:
        return int(self.directory.name.rpartition("-")[2], 16) % 2**28 + 1

    @property
    def volume_label(self) -> str:
        return f"chaos={self.directory.name}"

    @property
    def exec_command(self) -> str:
        return f"sleep 1000.{self._number:09}"

    def script(self, holding: Holding, index: int) -> list[str]:
        """Shell lines that return once step `index` has it."""
        if holding == "shared-memory":
            holder = [sys.executable, "-IS", "-c", _SEGMENT_HOLDER]
            arguments = [str(self._key(index)), str(self._file(index))]
            return [f"held=$({shlex.join([*holder, *arguments])} &)"]
        if holding == "run-detached":
            return [f'docker run -d --net=none -v "$TMPDIR:/w" {IMAGE} sleep 1000 >&2 || exit 4']
        if holding == "compose-detached":
            service = {"image": IMAGE, "network_mode": "none", "command": ["sleep", "1000"]}
            project = shlex.quote(json.dumps({"version": "2.4", "services": {"db": service}}))
            up = f"docker-compose -p {self.directory.name} up -d"
            return [f"echo {project} >docker-compose.yml", f"{up} >&2 || exit 4"]
        if holding not in OWN_CLIENTS:
            return []
        volume = f"--mount=type=volume,dst=/data,volume-label={self.volume_label}"
        client = f"docker run --rm --net=none {volume} {IMAGE} sh -c 'echo up; exec sleep 1000'"
        if holding == "docker-exec":
            client = (
                f"docker exec {self.shared_container} sh -c 'echo up; exec {self.exec_command}'"
            )
        return [
            shlex.join(["export", *self.docker_variables]),
            f'{client} >"$TMPDIR/up" &',
            'until [ -s "$TMPDIR/up" ]; do kill -0 $! || exit 4; sleep 0.1; done',
        ]

    def segments(self, index: int) -> list[str]:
        """The System V segments of that step which exist now."""
        return [f"System V segment {number}" for number in self._segment_ids(index)]

    def has_shared_file(self, index: int) -> bool:
        """Whether that step's file in /dev/shm exists now."""
        return self._file(index).exists()

    def remove_segments(self) -> None:
        for index in range(_MOST_STEPS):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._file(index))
            for number in self._segment_ids(index):
                ctypes.CDLL(None).shmctl(number, _IPC_RMID, None)

    def _key(self, index: int) -> int:
        return self._number * _MOST_STEPS + index

    def _file(self, index: int) -> Path:
        return Path(f"/dev/shm/{self.directory.name}.{index}")

    def _segment_ids(self, index: int) -> list[int]:
        rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
        return [int(row[1]) for row in rows if row[0] == str(self._key(index))]
