"""The warden's work: it serves the runner, starts a cancel, and ends the run.

It outlives the runner, so nothing that happens to the runner stops it.
"""

from __future__ import annotations

import os
import signal
import socket
import time

from ..core import limits
from ..core.cause import CANCEL_COMMAND, FINISHED, RUNNER_DIED, Cause, signal_name
from ..core.errors import CleanupError
from ..core.loop import never
from ..core.messages import (
    Close,
    End,
    Hello,
    ReapColliding,
    RunnerToWarden,
    Signalled,
    Start,
    StepNews,
    Unrecorded,
    WardenToRunner,
    refusal,
    unhandled,
)
from ..core.records import CancelRequest, CauseKind, LiveRun, RunRecord
from ..core.states import Grace
from ..keeper.config import KeeperConfig
from ..system import system
from ..system.channel import Channel, close_all
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..system.registry_access import open_registry
from ..system.step_log import StepLog
from ..teardown.run import RunTeardown
from .dead_runs import DeadRuns
from .follow_up import FollowUp
from .pool import KeeperPool
from .publisher import Publisher, describe
from .runner_signals import RunnerSignals
from .stand_in import StandIn

RunnerChannel = Channel[RunnerToWarden, WardenToRunner]


async def serve(reactor: Reactor, sock: socket.socket, signals: socket.socket) -> None:
    """Wait for the runner's `Hello`, and then be its warden until the run is over."""
    warden: Warden | None = None
    early_signals: list[str] = []

    def on_message(message: RunnerToWarden) -> None:
        nonlocal warden
        if warden:
            warden.on_message(message)
        elif message["type"] == "hello":
            warden = Warden(reactor, channel, signals, message)
            for name in early_signals:
                warden.on_signal(name)

    def on_signal(name: str) -> None:
        (warden.on_signal if warden else early_signals.append)(name)

    channel: RunnerChannel = Channel(reactor, sock, on_message, lambda: None)
    system.become("warden", reactor, on_signal)
    await reactor.until(lambda: warden or not channel.is_open)
    if warden:
        await warden.finish()


class Warden:
    """One run's warden. Everything here runs on its event loop, and nothing may block."""

    def __init__(
        self, reactor: Reactor, runner: RunnerChannel, signals: socket.socket, hello: Hello
    ) -> None:
        myself = system.process(os.getpid())
        assert myself
        reactor.helper_mark = system.new_mark()
        self._reactor = reactor
        self._runner = runner
        self._hello = hello
        self._run: RunRecord = {
            **hello["run"],  # type: ignore[typeddict-item]  # `reaped` may be absent.
            "warden": myself.identity,
            "cause": None,
            "settled": None,
            "helper_mark": reactor.helper_mark,
        }
        self._owner = system.find(self._run["owner"])
        self._cause: Cause | None = None
        self._grace: Grace | None = None
        self._close: Close | None = None
        self._runner_knows = self._has_warned_of_registry = False
        self._folder = RunFolder(None, self._on_registry_error)
        self._lock: int | None = None
        registry = self._enter_registry()
        self._teardown = RunTeardown(reactor, registry, self._run, self._folder)
        open_files = hello["inherit"] + ([] if self._lock is None else [self._lock])
        config = KeeperConfig(
            self._folder.path, self._owner, hello["signals"], reactor.helper_mark, open_files
        )
        self._pool = KeeperPool(
            reactor, self._folder, config, self._on_keeper_message, self._teardown.findings
        )
        self._follow_up = FollowUp(reactor, self._run, hello["follow_up"], self._warn)
        self._stand_in = StandIn(reactor, self._warn)
        self._step_log = StepLog(self._folder, self._teardown.findings.steps)
        self._publisher = Publisher(reactor, self._describe, self._on_request)

        reactor.on_error = self._on_task_error
        # Start nothing before this message: a runner that never gets it reports nothing as left.
        runner.send({"type": "ready", "folder": self._folder.path})
        RunnerSignals(reactor, signals, hello["signals"], self._cancel, self._follow_runner)
        reactor.start(self._watch_runner())
        if hello["timeout"]:
            reactor.start(self._enforce(hello["timeout"]))
        self._dead_runs = DeadRuns(reactor, registry, self._warn)

    async def finish(self) -> None:
        """Wait until the runner has closed the run or died, then end the run."""
        await self._reactor.until(lambda: self._close or not self._runner.is_open)
        self._stand_in.stop()
        close, teardown = self._close, self._teardown
        cause = self._cause or (Cause.from_record(close["cause"]) if close else RUNNER_DIED)
        if self._cause is None:
            self._record_cause(cause, (close["at"] if close else None) or time.time())
        grace = self._grace or self._stop_steps("the run is over", None, cause.kind)
        if close:
            teardown.findings.add(close["findings"])
            teardown.acknowledgements = close["acknowledgements"]
            self._run["exit_status"] = close["exit_status"]
        extra = 0 if close else teardown.extra_time_for_jobs()
        report = await teardown.finish(self._end_processes(), lambda: grace() + extra, self._warn)
        if await self._publisher.stop():
            await teardown.share(report, self._reactor.after(limits.HOME_ANSWERS_WITHIN))
        await self._stand_in.wait_stopped()
        await self._follow_up.finish(is_needed=bool(report["unconfirmed"]))
        # The report goes first. If we were killed after clearing the registry and before sending
        # it, nobody could tell the runner that all is gone.
        self._runner.send({"type": "closed", "report": report})
        sent_by = self._reactor.after(limits.LOOP_ANSWERS_WITHIN)
        await self._reactor.until(lambda: self._runner.is_flushed, sent_by)
        self._step_log.close()
        teardown.clear()
        if self._lock is not None:
            self._folder.close_lock(self._lock)
        # On Windows, our exit would reset the connection, and lose what the runner has not read.
        await self._reactor.until(lambda: not self._runner.is_open, self._reactor.after(10))

    async def _end_processes(self) -> None:
        await self._pool.wait_keepers_gone()
        self._teardown.reported = self._pool.entries()
        await self._pool.cut_off.finish()
        await self._dead_runs.wait_stopped()
        self._teardown.findings.add(await self._pool.sweep(self._run["name"], self._hello["spare"]))
        if not self._runner.is_open:  # It was killed after it had told us how it would exit.
            self._run["exit_status"] = None

    def _enter_registry(self) -> Registry | None:
        registry = None
        try:
            registry = open_registry(self._on_registry_error, self._hello["registry"], create=True)
            path = os.path.join(registry.live, self._run["id"])
            os.mkdir(path, 0o700)
            self._folder.path = path
            system.keep_from_ageing(path)
            self._lock = self._folder.open_lock()
            system.lock(self._lock, wait=True)  # Nobody else can know of the folder yet.
        except (CleanupError, OSError) as error:
            self._on_registry_error(str(error))
        self._folder.write("run", self._run)
        return registry

    def _warn(self, text: str) -> None:
        self._runner.send({"type": "warning", "text": text})

    def _on_registry_error(self, problem: str) -> None:
        if not self._has_warned_of_registry:
            self._has_warned_of_registry = True
            self._warn(
                f"{problem}. This run is still torn down when it ends, but `ps`, `cancel` and "
                "`reap` may not see it"
            )

    def _on_task_error(self, error: Exception) -> None:
        self._teardown.add_doubt(f"a task in its warden failed: {error!r}")

    # The runner.

    def on_message(self, message: RunnerToWarden) -> None:
        """Do what the runner asks."""
        match message["type"]:
            case "attributes":
                self._pool.attributes = message["attributes"]
            case "start":
                self._start(message, self._runner.take_files(message))
            case "stop" | "signal" | "look" | "wants-terminal":
                self._pool.pass_on(message)
            case "register":
                self._teardown.resources.register(message["key"], message["resource"])
                self._runner.send({"type": "answer", "id": message["id"], "remaining": []})
                self._follow_up.on_resource(message["resource"])
            case "release":
                self._teardown.resources.release(message["key"])
            case "end":
                self._reactor.start(self._end_resources(message))
            case "begin":
                self._begin(message["cache"] or self._run.get("cache"))
            case "reap-colliding":
                self._reactor.start(self._reap_colliding(message))
            case "judge":
                verdict = message["name"], message["started"], message["state"], message["detail"]
                self._step_log.append(self._teardown.findings.steps.correct(*verdict))
            case "rows":
                self._teardown.findings.steps.add(message["steps"], message["left_out"])
                self._step_log.append(message["steps"])
            case "describe":
                self._run["name"], self._run["job_store"] = message["name"], message["job_store"]
                self._run["resume"] = message["resume"]
                self._folder.write("run", self._run)
            case "only-processes":
                self._run["only_processes"] = True
                self._folder.write("run", self._run)
            case "renewed":
                self._stand_in.on_renewed(message)
            case "cancel":
                self._runner_knows = True
                self._cancel(Cause.from_record(message["cause"]), message["grace"])
            case "close":
                self._runner_knows, self._close = True, message
            case "hello":
                raise AssertionError("a second hello")
            case _:
                unhandled(message)

    def _start(self, message: Start, files: list[int]) -> None:
        if self._cause or self._close:
            close_all(files)
            self._runner.send(refusal(message["id"], ValueError("the run is over")))
        else:
            self._pool.start(message, files)
            if message["step"]["container"]:
                self._follow_up.on_container()

    async def _end_resources(self, message: End) -> None:
        remaining, grace = message["keys"], self._reactor.after(message["grace"])
        try:
            remaining = await self._teardown.resources.end_now(message["keys"], grace)
        finally:
            self._runner.send({"type": "answer", "id": message["id"], "remaining": remaining})

    def _follow_runner(self, name: str) -> None:
        if self._grace is None:  # A keeper that has been told to stop would ignore it.
            self._pool.tell_all({"type": "job-control", "name": name})

    async def _watch_runner(self) -> None:
        """End-of-file usually tells us first, but a forked child could hold the socket open."""
        if self._owner and (watch := system.open_exit_watch(self._owner)) is not None:
            os.close(watch)
            await self._reactor.wait_exit(self._owner, never)
            # Read what the runner sent before it died, because it may have registered a resource.
            self._runner.read_waiting()
            self._runner.close()

    async def _enforce(self, timeout: float) -> None:
        await self._reactor.pause(timeout - max(0, time.time() - self._run["started"]))
        self._runner.read_waiting()  # If we were held up, the run may have finished meanwhile.
        if not self._close and self._runner.is_open:
            self._cancel(Cause("timeout", f"the run reached its timeout of {timeout:g} s"))

    def _begin(self, cache: str | None) -> None:
        if not self._run.get("has_begun") or cache != self._run.get("cache"):
            self._run["has_begun"], self._run["cache"] = True, cache
            self._folder.write("run", self._run)
        if root := self._run.get("shared"):
            self._publisher.start(root)

    async def _reap_colliding(self, message: ReapColliding) -> None:
        try:
            await self._dead_runs.reap_colliding(message["cache"], message["job_store"])
        finally:
            self._runner.send({"type": "answer", "id": message["id"], "remaining": []})

    # Cancelling.

    def on_signal(self, name: str) -> None:
        """A signal to the warden. Other releases rely on SIGALRM and SIGURG."""
        if name in self._hello["signals"]:
            self._pool.tell_all({"type": "signalled", "name": name})
            self._cancel(Cause.from_signal(signal.Signals[name].value))
        elif name == "SIGALRM":
            self._cancel(Cause("request", "the run around this one is out of time"), 0)
        elif name == "SIGURG" and (request := self._folder.read("cancel", CancelRequest)):
            self._on_request(request)

    def _on_request(self, request: CancelRequest) -> None:
        self._cancel(CANCEL_COMMAND, request["grace"])

    def _describe(self) -> LiveRun:
        records, table = self._teardown.resources.records(), self._teardown.findings.steps
        return describe(self._run, self._pool.steps(), table.finished(), records)

    def _on_keeper_message(self, message: StepNews | Signalled | Unrecorded) -> None:
        match message["type"]:
            case "signalled":
                self._cancel(Cause.from_signal(signal.Signals[message["name"]].value))
            case "unrecorded":
                self._on_registry_error(message["text"])
            case "started" | "refused" | "warning":
                self._runner.send(message)
            case "ended":
                self._runner.send(message)
                self._step_log.append(message["findings"].get("steps", ()))
            case _:
                unhandled(message)

    def _cancel(self, cause: Cause, grace: float | None = None) -> None:
        is_first, now = self._cause is None, time.time()
        if not is_first and grace is None:
            return
        self._cause = self._cause or cause
        if is_first and self._close:  # The runner will no longer exit as it has told us.
            self._run["exit_status"] = None
        # The runner is told first. If a step were stopped first, it might exit 0, and the runner
        # could read that step's end, and cache it, before it read of the cancel.
        self._runner.send({"type": "cancel", "cause": self._cause.to_record(), "grace": grace})
        self._stop_steps(str(self._cause), grace, self._cause.kind)
        if is_first:
            self._record_cause(cause, now)
            self._reactor.start(self._kill_runner_if_stuck())

    def _record_cause(self, cause: Cause, at: float) -> None:
        self._run["cause"] = cause.at(at)
        if cause != FINISHED:
            self._folder.write("run", self._run)

    def _stop_steps(self, reason: str, grace: float | None, why: CauseKind) -> Grace:
        if self._grace is None:
            self._grace = Grace(self._reactor.clock, self._run["grace"] if grace is None else grace)
        elif grace is not None:
            self._grace.shorten(grace)
        number = self._cause and self._cause.signal
        self._pool.stop_all(reason, grace, signal_name(number) if number else None, why)
        self._dead_runs.stop()
        return self._grace

    async def _kill_runner_if_stuck(self) -> None:
        if self._owner and self._runner.is_open and self._run["is_whole_process"]:
            system.send_signal(self._owner, "SIGCONT")
            await self._reactor.until(lambda: self._pool.is_idle)
            if not await self._reactor.until(
                lambda: self._runner_knows or not self._runner.is_open,
                self._reactor.after(limits.LOOP_ANSWERS_WITHIN),
            ):
                system.send_signal(self._owner, "SIGKILL")  # Not one line of its Python can run.
