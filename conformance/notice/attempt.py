"""Start one program from an interactive shell, end it, and look at what it saved and left."""

import json
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..engines.hosts import Slurm
from ..harness import NeverHappened, Process, Trial
from ..harness.terminal import Terminal
from .endings import CTRL_C, LIMIT, SCANCEL, Ending
from .rows import Program

_SMALL = {"coresMin": 1, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}
_TOIL = ["--jobStore=store", "--retryCount=0", "--defaultMemory=100M", "--defaultDisk=1M"]
RUNNERS = {"cwltool": ["cwltool"], "toil": ["toil-cwl-runner", *_TOIL]}


@dataclass(frozen=True)
class Setup:
    program: Program
    ending: Ending
    runner: str | None = None
    """None runs the program by itself."""
    plugin: bool = False


@dataclass(frozen=True)
class Seen:
    saved: bool
    left: list[str]
    to_start: float
    to_end: float
    log: str = field(repr=False)


def attempt(setup: Setup, patience: float, limit: int, slurm: Slurm | None) -> Seen:
    """`patience` is how long everything has to go. Raises `NeverHappened` if it never starts."""
    with slurm.trial() if slurm else Trial() as trial, Terminal(trial) as terminal:
        return _Attempt(setup, trial, terminal, slurm).run(patience, limit)


class _Attempt:
    def __init__(self, setup: Setup, trial: Trial, terminal: Terminal, slurm: Slurm | None) -> None:
        self._setup, self._trial, self._terminal, self._slurm = setup, trial, terminal, slurm
        self._log = trial.write("log", "")
        trial.defer(self._remove_shared_memory)

    def run(self, patience: float, limit: int) -> Seen:
        setup, terminal = self._setup, self._terminal
        script = self._trial.write("start", f"#!/bin/sh\nexec {shlex.join(self._command(limit))}\n")
        line = shlex.join([*self._prefix(), str(script)]) + " >>log 2>&1"
        began = time.monotonic()
        terminal.type(line + ("\n" if setup.ending is CTRL_C else " </dev/null &\n"))
        self._wait_ready()
        ready = time.monotonic()
        terminal.type(setup.ending.keys)
        if self._slurm:
            self._slurm.call("scancel", *self._slurm.jobs(self._trial))
        # Without the plugin much is left for good, and only the saving is of interest.
        while self._running() and (setup.plugin or not self._has("saved")):
            if time.monotonic() > ready + limit + patience:
                break
            terminal.run.exited(within=0.1)
        to_end = time.monotonic() - ready
        left = [*map(str, self._running()), *map(str, self._shared_memory())]
        return Seen(self._has("saved"), left, ready - began, to_end, self._log.read_text())

    def _command(self, limit: int) -> list[str]:
        setup = self._setup
        command = setup.program.prepare(self._trial.directory)
        if not setup.runner:
            return command
        requirements: dict[str, object] = {"ResourceRequirement": _SMALL}
        if setup.ending is LIMIT:
            requirements["ToolTimeLimit"] = {"timelimit": limit}
        tool = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
        tool |= {"requirements": requirements, "baseCommand": command}
        self._trial.write("tool.cwl", json.dumps(tool))
        flags = ["--batchSystem=slurm"] * (setup.ending is SCANCEL and setup.runner == "toil")
        return [*["cwl-cleanup", "run"] * setup.plugin, *RUNNERS[setup.runner], *flags, "tool.cwl"]

    def _prefix(self) -> list[str]:
        if not self._slurm:
            return ["sh"]
        if self._setup.runner == "toil":
            return [*self._slurm.prefix, "sh"]
        return [*self._slurm.prefix, "sbatch", "--output=log", "--open-mode=append"]

    def _wait_ready(self) -> None:
        has_run = False

        def is_ready() -> bool:
            nonlocal has_run
            is_running = bool(self._running())
            if self._has("ready"):
                return True
            if has_run and not is_running:
                raise NeverHappened(f"it ended before it was ready\n{self._log.read_text()}")
            has_run |= is_running
            return False

        self._terminal.run.wait_until(is_ready, "a ready program", every=0.1)

    def _has(self, mark: str) -> bool:
        return len(list(self._trial.directory.glob(f"mark.{mark}.*"))) == self._setup.program.marks

    def _running(self) -> list[Process | str]:
        shell = self._terminal.run
        found: list[Process | str] = [
            process for process in shell.processes() if process.pid != shell.pid
        ]
        if self._slurm:
            found += self._slurm.leftovers(self._trial)
            on_nodes = (p for node in ("n1", "n2", "n3") for p in self._slurm.node_processes(node))
            found += (process for process in on_nodes if self._trial.name in process.command)
        return found

    def _shared_memory(self) -> Iterator[Path]:
        names = self._trial.directory / "shared-memory"
        for pattern in names.read_text().split() if names.exists() else ():
            yield from Path("/dev/shm").glob(pattern)

    def _remove_shared_memory(self) -> None:
        for path in list(self._shared_memory()):
            path.unlink(missing_ok=True)
