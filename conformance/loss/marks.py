"""How the tools and the judge wait for each other: by files, and by pipes that wake a tool."""

import functools
import os
from pathlib import Path

from ..harness import Run, Trial

_GATES = ("held", "last", "save", "map")


class Marks:
    """The steps' scripts lie in `directory` too, and find it by their own path."""

    def __init__(self, trial: Trial) -> None:
        self.directory = trial.mkdir("marks")
        self._gates: dict[str, int] = {}
        for name in _GATES:
            os.mkfifo(path := self.directory / f"{name}.gate")
            path.chmod(0o666)
            # While we hold both ends, a tool's `open` never blocks, and a line waits to be read.
            self._gates[name] = os.open(path, os.O_RDWR)
            trial.defer(functools.partial(os.close, self._gates[name]))

    def open_gate(self, name: str) -> None:
        (self.directory / f"{name}.open").touch()
        os.write(self._gates[name], b"\n")

    def fail_at_gate(self) -> None:
        """The next tool to be let through exits with status 1."""
        (self.directory / "fail").touch()

    def has(self, name: str) -> bool:
        return (self.directory / name).exists()

    def wait(self, run: Run, name: str) -> None:
        run.wait_until(lambda: self.has(name), f"the mark {name!r}", every=0.02)

    def step_directory(self, index: int) -> Path:
        return Path((self.directory / f"where{index}").read_text().strip())

    def end_first_run(self) -> None:
        """No tool that starts after this waits for the judge."""
        (self.directory / "again").touch()
