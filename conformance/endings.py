"""The signals that end a run from outside, and how to see what one has left."""

from dataclasses import dataclass
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM, Signals

from .harness import Outcome, Process, Run


@dataclass(frozen=True)
class Ending:
    signal: Signals
    group: bool = False

    def __str__(self) -> str:
        return self.signal.name.removeprefix("SIG") + ("-group" if self.group else "")

    def send(self, run: Run) -> bool:
        return run.signal(self.signal, group=self.group)


TERM = Ending(SIGTERM)
KILL = Ending(SIGKILL)
KILL_GROUP = Ending(SIGKILL, group=True)
FIVE_ENDINGS = (TERM, Ending(SIGHUP), KILL, Ending(SIGINT, group=True), KILL_GROUP)


def leaked(run: Run, outcome: Outcome, patience: float) -> list[Process]:
    """A runner that could act must exit last; one that was killed gets time for its tree to go."""
    return run.wait_empty(patience) if outcome.status == -SIGKILL else outcome.left


def describe_status(status: int | None) -> str:
    if status is None:
        return "running"
    return Signals(-status).name if status < 0 else f"exit {status}"


def status_after(number: int) -> int:
    """How a run with the default settings ends after that signal. Negative is a death by it."""
    return 128 + number if number == SIGTERM else -number
