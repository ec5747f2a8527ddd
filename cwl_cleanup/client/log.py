"""What the user is told. It has its own thread, since a full stderr must not hold up a cancel."""

from __future__ import annotations

import queue
import threading

from ..core.cause import Cause
from ..core.report import describe, unconfirmed
from ..core.text import counted, listed, printable
from ..core.validation import Json


def warn(text: str) -> None:
    import logging  # slow to import, and a clean run says nothing

    for line in text.splitlines():
        logging.getLogger("cwl_cleanup").warning("cwl-cleanup: %s", line)


class Announcer:
    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._speak, name="cwl-cleanup log", daemon=True)
        self._thread.start()

    def say(self, text: str) -> None:
        self._lines.put(text)

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(2)

    def _speak(self) -> None:
        while (text := self._lines.get()) is not None:
            warn(text)

    def cancelling(self, cause: Cause, steps: list[Json], grace: float | None) -> None:
        line = f"cancelling: {cause}"
        if steps := [step for step in steps if step["role"] not in ("evaluator", "monitor")]:
            seconds = max(step["grace"] for step in steps) if grace is None else grace
            names = listed(step["name"] for step in steps)
            line += f"; waiting up to {seconds:g} s for {counted(len(steps), 'step')} ({names})"
            if cause.kind == "signal" and seconds:
                line += "; signal again to kill now"
        self.say(line)

    def step_ended(self, step: Json, ended: Json) -> None:
        outcomes = ended["findings"]["resources"]
        for outcome in unconfirmed(outcomes):
            self.say(f"UNCONFIRMED: {describe(outcome)}")
        leftovers = [o["name"] for o in outcomes if o["ended_by"] and o["kind"] != "teardown"]
        if leftovers and not ended["stopped"]:
            self.say(
                printable(f"step {step['name']} left {', '.join(leftovers)} running; ended it")
            )
        for spared in ended["findings"]["spared"]:
            if spared["kind"] == "container":
                text = f"step {step['name']}: left container {spared['name']}: {spared['why']}"
                self.say(printable(text))
