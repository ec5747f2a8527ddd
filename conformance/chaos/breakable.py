"""A registry's disk, a job store and an engine that one trial can break without harming another."""

import contextlib
import errno
import os
import shutil
import subprocess
from pathlib import Path
from signal import SIGCONT, SIGSTOP

from ..harness import Launcher, Trial


def _unmount(path: Path) -> None:
    subprocess.run(["umount", "--lazy", "--no-canonicalize", path], capture_output=True)


class SmallDisk:
    """A tmpfs that holds the trial's registry."""

    def __init__(self, trial: Trial) -> None:
        self._path = trial.mkdir("disk")
        trial.defer(lambda: _unmount(self._path))
        subprocess.run(
            ["mount", "-ttmpfs", "-osize=256k,mode=755", "chaos", self._path], check=True
        )
        trial.env["CWL_CLEANUP_DIR"] = str(self._path / "registry")

    def fill(self) -> None:
        with (self._path / "filler").open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def lift(self) -> None:
        (self._path / "filler").unlink(missing_ok=True)


class HangingStore:
    """A FUSE mount of the directory `served`. Each call blocks while its daemon is stopped."""

    def __init__(self, trial: Trial, launcher: Launcher) -> None:
        served, self.path = trial.mkdir("served"), trial.mkdir("mounted")
        trial.defer(lambda: _unmount(self.path))
        uncached = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
        argv = ["bindfs", "-f", "-o", uncached, str(served), str(self.path)]
        self._daemon = trial.start(argv, launcher=launcher)
        self._daemon.wait_until(lambda: os.path.ismount(self.path), "a mount")

    def hang(self) -> None:
        self._daemon.signal(SIGSTOP)

    def lift(self) -> None:
        self._daemon.signal(SIGCONT)


class HangingEngine:
    """A stand-in in front of Docker's client, since other trials are using the real daemon.

    A call that begins during the fault never returns. One that is under way goes on.
    """

    def __init__(self, trial: Trial, programs: Path) -> None:
        self._flag = trial.directory / "engine-hangs"
        script = programs / "docker"
        lines = [
            "#!/bin/bash",
            f"[ -e '{self._flag}' ] && exec sleep 1000",
            f"exec -a docker '{shutil.which('docker')}' \"$@\"",
        ]
        # Another thread's fork could hold a file of ours open, and it could not be executed then.
        subprocess.run(
            ["install", "/dev/stdin", script], input="\n".join(lines).encode(), check=True
        )

    def hang(self) -> None:
        self._flag.touch()

    def lift(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._flag.unlink()
