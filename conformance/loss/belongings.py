"""The user's files and processes, each under a name that is the same on both sides of a scene."""

import os
from pathlib import Path

from ..harness import Process
from ..harness.proctable import is_dying, look_up
from .inventory import Item, describe, difference, walk


class Belongings:
    def __init__(self) -> None:
        self._files: dict[str, tuple[str, Item]] = {}
        self._processes: dict[str, Process] = {}

    def add_files(self, name: str, root: Path) -> None:
        """Note that file, or that directory and all in it, as it is now."""
        for path, status in walk(root):
            self._files[name + path.removeprefix(str(root))] = path, describe(path, status)

    def add_process(self, name: str, pid: int) -> None:
        if not (process := look_up(pid)):
            raise ProcessLookupError(f"{name} has ended at once")
        self._processes[name] = process

    def harm_to_files(self) -> dict[str, str]:
        """What has happened to each. The text is empty for one that is as it was."""
        return {name: difference(item, _now(path)) for name, (path, item) in self._files.items()}

    def harm_to_processes(self) -> dict[str, str]:
        return {name: _harm_to(process) for name, process in self._processes.items()}


def _now(path: str) -> Item | None:
    return describe(path, os.lstat(path)) if os.path.lexists(path) else None


def _harm_to(process: Process) -> str:
    now = look_up(process.pid)
    try:
        if not now or now.started != process.started or now.zombie or is_dying(now.pid):
            return "was ended"
    except FileNotFoundError:
        return "was ended"
    return "was left stopped" if now.state == "T" else ""
