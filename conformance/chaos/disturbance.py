"""Deliver a plan's ending and faults to a run, and remember which of them really struck."""

import math
import random
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

from ..endings import Ending
from ..harness import Process, Run
from . import ours
from .faults import HANGS, KILLS, STOPS, FaultKind, soon
from .launch import Starter


class Disturbance:
    def __init__(self, starter: Starter) -> None:
        self._starter, self._plan = starter, starter.plan
        self._rng = random.Random(self._plan.seed)
        self._stopped: list[Process] = []
        self._must_be_continued = False
        self.sent: list[Ending] = []
        self.struck: list[FaultKind] = []
        """The faults that found their target."""
        self.began = math.inf
        """Before this time, nothing had given the run cause to end."""
        self.ready: set[int] = set()
        """The steps that were known to hold all their resources before anything was done."""

    def did(self, *kinds: FaultKind) -> bool:
        return any(kind in self.struck for kind in kinds)

    def prepare(self) -> None:
        """Call this before the run starts."""
        if self._plan.ending == "timeout":
            self.began = time.monotonic() + self._plan.moment.delay
        if any(fault.kind == "full-registry" and fault.before for fault in self._plan.faults):
            self._fill_registry()

    def deliver(self, run: Run) -> None:
        plan = self._plan
        self.began = min(self.began, time.monotonic())
        if plan.ending != "timeout":  # That may have come already.
            self.ready = self._starter.marks("ready")
        for fault in (fault for fault in plan.faults if fault.before):
            self._strike(run, fault.kind)
            run.exited(within=fault.gap)
        if isinstance(plan.ending, Ending):
            self._send(run, plan.ending)
        for fault in (fault for fault in plan.faults if not fault.before):
            run.exited(within=fault.gap)
            self._strike(run, fault.kind)
        if self._stopped and (self._must_be_continued or not self._runner_can_continue_them()):
            time.sleep(soon(self._rng, 1))
            self._continue(run)

    def lift(self) -> None:
        """End the hangs, and free the disk."""
        starter = self._starter
        for broken in (starter.engine, starter.store, starter.disk):
            if broken:
                broken.lift()

    def _runner_can_continue_them(self) -> bool:
        """A cancel continues what is stopped, if the runner lives to see it and knows of them."""
        signals = [ending.signal for ending in self.sent]
        return bool(signals) and SIGKILL not in signals and not self.did(*KILLS)

    def _continue(self, run: Run) -> None:
        for process in self._stopped:
            run.signal_descendant(process, SIGCONT)

    def _send(self, run: Run, ending: Ending) -> bool:
        if is_sent := ending.send(run):
            self.sent.append(ending)
        return is_sent

    def _fill_registry(self) -> None:
        if self._starter.disk and not self.did("full-registry"):
            self._starter.disk.fill()
            self.struck.append("full-registry")

    def _strike(self, run: Run, kind: FaultKind) -> None:
        has_struck = False
        if kind == "full-registry":
            self._fill_registry()
        elif kind == "second-signal":
            has_struck = self._send(run, self._plan.second)
        elif kind in HANGS:
            broken = self._starter.engine if kind == "hung-engine" else self._starter.store
            assert broken
            broken.hang()
            has_struck = True
        elif kind == "kill-all":
            has_struck = self._kill_all(run)
        else:
            number = SIGSTOP if kind in STOPS else SIGKILL
            hit = [p for p in self._victims(run, kind) if run.signal_descendant(p, number)]
            has_struck = bool(hit)
            if hit and kind in STOPS:
                self._stopped += hit
                # No cancel is still to come that could continue what is stopped only now.
                self._must_be_continued |= bool(self.sent)
        if has_struck:
            self.struck.append(kind)

    def _victims(self, run: Run, kind: FaultKind) -> list[Process]:
        processes = run.processes()
        wardens, keepers = ours.named(processes, ours.WARDEN), ours.named(processes, ours.KEEPER)
        if kind == "stop-all":
            return [*wardens, *keepers]
        found = keepers if kind.endswith("keeper") else wardens
        return [self._rng.choice(found)] if found else []

    def _kill_all(self, run: Run) -> bool:
        """KILL the runner, its workers and all of ours, so that none of them sees another die."""
        run.signal(SIGSTOP)
        stopped: dict[int, Process] = {}
        due = time.monotonic() + 2
        while True:
            processes = run.processes()
            # A warden cannot be recognised between its fork and the end of its `exec`.
            is_forking = any(p.pid == run.pid and p.state not in "TZ" for p in processes)
            is_nameless = any(not (p.command or p.zombie) for p in processes)
            if (is_forking or is_nameless) and time.monotonic() < due:
                run.exited(within=0.01)
                continue
            found = [*ours.workers(processes), *ours.helpers(processes)]
            if not (new := [process for process in found if process.pid not in stopped]):
                break
            for process in new:
                run.signal_descendant(process, SIGSTOP)
                stopped[process.pid] = process
        # Children go first, since the kernel continues a stopped group that loses its parent.
        for process in reversed(found):
            run.signal_descendant(process, SIGKILL)
        return self._send(run, Ending(SIGKILL)) or bool(found)
