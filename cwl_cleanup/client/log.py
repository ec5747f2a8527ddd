"""In the runner: what the user is told."""

from __future__ import annotations

import contextlib
import os
import queue
from collections.abc import Sequence

from ..core import kept, verdict
from ..core.cause import Cause
from ..core.records import FindingsRecord, StepRecord
from ..core.report import describe, kept_outputs
from ..core.text import counted, listed, printable
from ..system import system, threads


def warn(text: str) -> None:
    """Log the text now, on this thread. It blocks if stderr is a full pipe."""
    import logging  # It is slow to import, and a clean run says nothing.

    for line in text.splitlines():
        logging.getLogger("cwl_cleanup").warning("cwl-cleanup: %s", line)
        if system.has_lost_its_reader(2):  # As after Ctrl-C on `2>&1 | tee`, which ends `tee`.
            with contextlib.suppress(OSError), open("/dev/tty", "wb", buffering=0) as terminal:
                terminal.write(os.fsencode(f"cwl-cleanup: {line}\n"))


class Log:
    """One run's messages. Its thread does the writing, so a full stderr holds up no cancel.

    Any thread may call it, and only `close` blocks.
    """

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threads.start_daemon("log", self._write)

    def say(self, text: str) -> None:
        """Queue the text. Names in it must already be `printable`."""
        self._lines.put(text)

    def close(self) -> None:
        """Wait a short while for what is queued to be written."""
        self._lines.put(None)
        self._thread.join(2)

    def cancelling(self, cause: Cause, steps: Sequence[StepRecord], grace: float | None) -> None:
        """Say why the run is cancelled, and how long these steps may take."""
        line = f"cancelling: {cause}"
        if steps:
            seconds = max(step["grace"] for step in steps) if grace is None else grace
            names = listed(step["name"] for step in steps)
            line += f"; waiting up to {seconds:g} s for {counted(len(steps), 'step')} ({names})"
            if cause.kind == "signal" and seconds:
                line += "; signal again to kill now"
        self.say(line)

    def step_ended(self, name: str, findings: FindingsRecord, was_stopped: bool) -> None:
        """Say what is worth knowing about a step of a run that goes on. Usually that is nothing."""
        outcomes = findings["resources"]
        for outcome in verdict.unproved(outcomes):
            self.say(f"UNCONFIRMED: {describe(outcome)}")
        leftovers = [o["name"] for o in outcomes if o["ended_by"] and o["kind"] != "teardown"]
        if leftovers and not was_stopped:
            self.say(printable(f"step {name} left {', '.join(leftovers)} running; ended it"))
        for spared in findings["spared"]:
            text = f"step {name}: left {spared['kind']} {spared['name']}: {spared['why']}"
            text += f"; to end it: {spared['command']}" if "command" in spared else ""
            self.say(printable(text))
        for entry in kept_outputs(findings):
            if entry["proof"]:  # A Toil job's. One without a proof may yet be delivered.
                self.say(f"kept {kept.describe(entry, system.host_identity()['host'])}")

    def _write(self) -> None:
        while (text := self._lines.get()) is not None:
            warn(text)
