"""A user who does ordinary things beside the run, and afterwards in what it kept."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..harness import Launcher, Run, Trial
from ..harness.proctable import look_up
from .belongings import Belongings
from .marks import Marks
from .workflow import PROGRESS

InKept = Literal["writes", "edits", "moves a file", "moves a tree", "moves deep", "links"]

_MAPPER = """\
import mmap, signal, sys
marks, path = sys.argv[1:]
open(marks + "/map.gate").readline()
with open(path, "r+b") as file:
    database = mmap.mmap(file.fileno(), 0)
bytes(database)
open(marks + "/mapped", "w")
signal.pause()
"""
_PANE = 'echo $$ >"$0/pane"; exec sleep 1000'
_JOB = 'trap "" HUP; set -m; nohup sleep 1000 >/dev/null 2>&1 & echo $! $$ >"$0/job"'


@dataclass(frozen=True)
class Work:
    tmux_step: int | None = None
    """This step is the first client of the tmux server in which the user then works."""
    tmux_afterwards: bool = False
    """The user comes to tmux only when the run has been killed."""
    shared_memory: bool = False
    """The user loads a database into /dev/shm, and the held step maps it and reads it."""
    follows_log: bool = False
    """The user runs `tail -f` in the held step's directory."""
    in_kept: InKept | None = None
    """What the user does in the held step's directory after the ending, and before `prune`."""


class User:
    """Whatever the user makes is added to `belongings`."""

    def __init__(
        self, work: Work, held: int, trial: Trial, marks: Marks, launcher: Launcher
    ) -> None:
        self._work, self._held, self._trial, self._marks = work, held, trial, marks
        self._launcher = launcher
        self._tmux = ["tmux", "-S", str(marks.directory / "tmux"), "-f", os.devnull]
        self._database = Path("/dev/shm", f"{trial.name}.db")
        trial.defer(lambda: self._database.unlink(missing_ok=True))
        self.belongings = Belongings()
        # They are older than the run, so that no time stamp inside them shows that they arrived.
        self._reference = trial.mkdir("home/reference")
        self._genome = trial.write("home/reference/genome.fa", "the only copy")

    def preamble(self, step: int) -> list[str]:
        """The lines of that step's script that give the user something to meet."""
        lines = []
        if step == self._work.tmux_step:
            lines.append(shlex.join([*self._tmux, "new", "-d", "sleep", "1000"]))
        if step == self._held and self._work.shared_memory:
            paths = map(str, [self._marks.directory, self._database])
            lines.append(shlex.join([sys.executable, "-ISc", _MAPPER, *paths]) + " & helper=$!")
        return lines

    def work_beside(self, run: Run) -> None:
        """While the held step waits. A time limit can end that step, and the run, meanwhile."""
        if self._work.shared_memory:
            self._create(self._database, "the user's database".ljust(1 << 16))
            self.belongings.add_files("the database in /dev/shm", self._database)
            self._marks.open_gate("map")
            run.wait_until(lambda: self._marks.has("mapped") or run.exited(), "a mapping")
        if self._work.follows_log:
            script = f'cd "$0"; : >"$1"; exec tail -f {PROGRESS} /dev/null'
            places = self._marks.step_directory(self._held), self._marks.directory / "following"
            tail = self._start("bash", "-c", script, *places)
            self._marks.wait(tail, "following")
            self.belongings.add_process("`tail -f` in the step's directory", tail.pid)
        if self._work.tmux_step is not None and not self._work.tmux_afterwards:
            self._work_in_tmux()

    def work_afterwards(self) -> None:
        if self._work.tmux_afterwards:
            self._work_in_tmux()

    def work_in_kept(self) -> None:
        kept, action = self._marks.step_directory(self._held), self._work.in_kept
        if not (kept / PROGRESS).exists():
            return
        mine = kept / "mine"
        if action == "writes":
            self._create(mine, "finished by hand")
        elif action == "edits":
            (mine := kept / PROGRESS).write_text("corrected by hand")
        elif action == "links":
            mine.symlink_to(self._reference)
            mine = self._reference
        elif action == "moves a file":
            self._genome.rename(mine)
        else:
            inner = sorted(kept.glob("*/sub")) if action == "moves deep" else []
            mine = self._reference.rename([*inner, kept][0] / mine.name)
        self.belongings.add_files("the work in the kept directory", mine)

    def _work_in_tmux(self) -> None:
        """One window stays open. The other starts a job under nohup, and closes."""
        marks = self._marks.directory
        pane, job = (["new", "-d", "bash", "-c", script, str(marks)] for script in (_PANE, _JOB))
        self._start(*self._tmux, *pane, ";", *job).wait()

        def pids() -> list[int]:
            files = [marks / name for name in ("pane", "job") if self._marks.has(name)]
            found = [int(word) for file in files for word in file.read_text().split()]
            return found if len(found) == 3 and not _is_running(found[2]) else []

        # The client has exited by now, and a wait needs a command that has not.
        waiter = self._start("sleep", "1000")
        in_pane, under_nohup, _ = waiter.wait_until(pids, "the user's tmux windows", timeout=30)
        waiter.close()
        self.belongings.add_process("the shell in tmux", in_pane)
        self.belongings.add_process("the nohup job from tmux", under_nohup)

    def _start(self, *argv: str | Path) -> Run:
        return self._trial.start(argv, launcher=self._launcher)

    def _create(self, path: Path, text: str) -> None:
        path.write_text(text)
        owner = self._trial.directory.stat()
        os.chown(path, owner.st_uid, owner.st_gid)


def _is_running(pid: int) -> bool:
    process = look_up(pid)
    return process is not None and not process.zombie
