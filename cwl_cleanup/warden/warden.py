"""One warden for each run. It outlives the runner, so nothing that befalls the runner stops it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time

from ..core import records
from ..core.cause import FINISHED, RUNNER_DIED, Cause, signal_name
from ..core.errors import CleanupError
from ..core.loop import Task, never
from ..core.registry import Registry, RunFolder
from ..core.report import Findings
from ..core.settings import Settings
from ..core.states import Grace
from ..core.validation import Json
from ..system import launch, system
from ..system import registry_access as store
from ..system.channel import Channel
from ..system.interface import Process
from ..system.reactor import Reactor
from ..teardown import recover as orphans
from ..teardown.run import Holdings, conclude, hinted_extra
from ..teardown.step import StepEnding
from .pool import Pool

if system.can_fork:
    from ..keeper.forked import Birthright

# `timeout` and a closing terminal each send their signal twice. That is not a second Ctrl-C.
_ONE_SIGNAL_WITHIN = 0.25
_RUNNER_ANSWERS_WITHIN = 5.0


class Warden:
    def __init__(self, reactor: Reactor, runner: socket.socket, signals: socket.socket) -> None:
        """The runner's C-level signal handler writes to `signals`, even if its Python is stuck."""
        self._reactor = reactor
        self._runner: Channel | None = Channel(runner)
        self._signals = signals
        self._hello: Json = {}
        self._run: Json = {}
        self._registry: Registry | None = None
        self._folder = RunFolder(None, self._complain)
        self._lock: int | None = None
        self._open_files: list[int] = []
        self._findings = Findings()
        self._holdings = Holdings(reactor, self._folder, self._findings)
        self._pool = Pool(reactor, self._folder, self._birthright, self._hear_keeper)
        self._cause: Cause | None = None
        self._grace: Grace | None = None
        self._first_signal_at: float | None = None
        self._early_signals: list[str] = []
        self._runner_knows = self._complained = False
        self._closing: Json | None = None
        self._owner: Process | None = None
        self._reaper: Task[None] | None = None
        self._stopped_at: float | None = None
        runner.setblocking(False)
        reactor.watch(runner.fileno(), self._listen)

    async def serve(self) -> None:
        await self._reactor.until(lambda: self._closing)
        if not self._run:
            return
        assert self._closing
        cause = Cause(**self._closing["cause"])
        if self._cause is None:
            self._note_cause(cause, self._closing.get("at"))
            self._stop_steps("the run is over", None)
        assert self._grace
        self._findings.add(self._closing["findings"])
        hinted = hinted_extra(self._registry, self._run) if cause == RUNNER_DIED else 0
        await self._holdings.end_all(self._end_processes(), self._grace, hinted)
        data = await conclude(
            self._registry,
            self._folder,
            self._holdings,
            self._run,
            self._findings,
            self._closing["acknowledgements"],
            self.warn,
        )
        if self._lock is not None:
            self._folder.close_lock(self._lock)
        self._tell({"type": "closed", "report": data})
        # On Windows, our exit would reset the connection, and lose what the runner has not read.
        await self._reactor.until(lambda: not self._runner, self._reactor.after(10))

    async def _end_processes(self) -> None:
        await self._reactor.until(lambda: not self._pool.busy)
        await self._pool.wait_keepers_gone()
        await self._reactor.until(lambda: not self._reaper or self._reaper.done or self._cause)
        if system.has_children():
            # Spared daemons, and whatever slipped past a keeper that was killed.
            self._reactor.helpers.clear()
            settings = Settings(spare=tuple(self._hello["spare"]))
            step = records.new_step(0, self._run["name"], "leftovers", "helper", settings)
            tree = system.inherited_tree(self._reactor, ())
            ending = StepEnding(self._reactor, tree, step, None, lambda: None)
            ending.left_alone = self._pool.left_alone
            self._findings.add((await ending.run(self._reactor.after(1), False)).to_json())

    # The runner.

    def _listen(self) -> None:
        assert self._runner
        if self._runner.post():
            self._reactor.watch(self._runner.socket.fileno(), self._listen)
        with contextlib.suppress(BlockingIOError):
            self._read()

    def _read(self) -> None:
        assert self._runner
        messages = self._runner.receive()
        if messages is None:
            self._lose_runner()
        for message in messages or ():
            self._obey(message)

    def _lose_runner(self) -> None:
        if self._runner:
            self._reactor.forget(self._runner.socket.fileno())
            self._runner = None
        if not self._closing:
            findings = Findings().to_json()
            self._closing = {"cause": RUNNER_DIED._asdict(), "findings": findings}
            self._closing["acknowledgements"] = []

    def _tell(self, message: Json) -> None:
        if self._runner and not self._runner.post(message):
            self._reactor.watch(self._runner.socket.fileno(), self._listen, writing=True)

    def warn(self, text: str) -> None:
        self._tell({"type": "warning", "text": text})

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._complained = True
            self.warn(
                f"{problem}. This run is still torn down when it ends, but `ps`, `cancel` and "
                "`reap` may not see it"
            )

    def _obey(self, message: Json) -> None:
        assert self._runner
        match message["type"]:
            case "start":
                self._start(message, self._runner.take_stdio(message))
            case "stop" | "signal" | "wants-terminal":
                self._pool.tell(message)
            case "register":
                self._holdings.register(message["key"], message["resource"])
            case "release":
                self._holdings.release(message["key"])
            case "end":
                self._reactor.start(self._end_jobs(message))
            case "describe":
                self._run |= message["run"]
                self._folder.write("run", self._run)
            case "cancel":
                self._runner_knows = True
                self._cancel(Cause(**message["cause"]), message["grace"])
            case "close":
                self._runner_knows = True
                self._closing = message
            case "hello":
                self._begin(message)

    def _start(self, message: Json, stdio: list[int]) -> None:
        if not (self._cause or self._closing):
            self._pool.start(message, stdio)
            return
        for fd in stdio:
            os.close(fd)
        refused = {"type": "refused", "id": message["id"], "errno": None, "filename": None}
        self._tell({**refused, "text": "the run is over"})

    async def _end_jobs(self, message: Json) -> None:
        grace = self._reactor.after(message["grace"])
        outcomes = await self._holdings.end_jobs(message["keys"], grace)
        self._tell({"type": "answer", "id": message["id"], "resources": outcomes})

    def _begin(self, hello: Json) -> None:
        myself = system.process(os.getpid())
        assert myself
        self._hello = hello
        self._run = {**hello["run"], "warden": myself.identity, "cause": None, "settled": None}
        self._owner = system.find(self._run["owner"])
        self._open_files += hello["inherit"]
        self._register_run(hello["registry"])
        self._tell({"type": "ready", "folder": self._folder.path})
        self._reactor.watch(self._signals.fileno(), self._hear_runner_signals)
        self._reactor.start(self._watch_runner())
        if hello["timeout"]:
            self._reactor.start(self._enforce(hello["timeout"]))
        self._reaper = self._reactor.start(self._reap_orphans())
        for name in self._early_signals:
            self.on_signal(name)

    def _register_run(self, root: str) -> None:
        try:
            self._registry = store.open_registry(self._complain, root, create=True)
            path = os.path.join(self._registry.live, self._run["id"])
            os.mkdir(path, 0o700)
            self._folder.path = path
            self._lock = self._folder.open_lock()
            system.lock(self._lock, wait=True)
            self._open_files.append(self._lock)
        except (CleanupError, OSError) as error:
            self._complain(str(error))
        self._folder.write("run", self._run)

    def _birthright(self) -> Birthright:
        return Birthright(self._folder.path, self._owner, self._hello["signals"], self._open_files)

    async def _watch_runner(self) -> None:
        """End-of-file usually tells us first, but a forked child could hold the socket open."""
        if self._owner and (watch := system.open_exit_watch(self._owner)) is not None:
            os.close(watch)
            await self._reactor.wait_exit(self._owner, never)
            with contextlib.suppress(BlockingIOError):
                while self._runner:  # its last words may register something
                    self._read()
            self._lose_runner()

    async def _enforce(self, timeout: float) -> None:
        await self._reactor.pause(timeout - max(0, time.time() - self._run["started"]))
        if not self._closing:
            self._cancel(Cause("timeout", f"the run reached its timeout of {timeout:g} s"))

    async def _reap_orphans(self) -> None:
        # In a process of its own, since removing a big directory would hold up our steps.
        root = self._registry and self._registry.root
        if root and orphans.neglected(Registry(root, lambda problem: None)):
            with contextlib.suppress(OSError):
                result = await self._reactor.call(launch.command("reap", root), never)
                for line in result.output.splitlines():
                    self.warn(line)

    # Cancelling.

    def _hear_keeper(self, message: Json) -> None:
        if message["type"] == "signalled":
            self.on_signal(message["name"])
        elif message["type"] == "unrecorded":
            self._complain(message["text"])
        else:
            if message["type"] == "ended":
                self._findings.add(message["findings"])
            self._tell(message)

    def on_signal(self, name: str) -> None:
        if not self._hello:
            self._early_signals.append(name)
        elif name in self._hello["signals"]:
            self._cancel(Cause.from_signal(signal.Signals[name].value))
        elif name == "SIGALRM":
            self._cancel(Cause("request", "the run around this one is out of time"), 0)
        elif name == "SIGURG" and (request := self._folder.read("cancel", records.CANCEL_REQUEST)):
            self._cancel(Cause("request", "`cwl-cleanup cancel` was run"), request["grace"])

    def _hear_runner_signals(self) -> None:
        try:
            numbers = self._signals.recv(256)
        except BlockingIOError:
            return
        except OSError:
            numbers = b""
        if not numbers:
            self._reactor.forget(self._signals.fileno())
        for name in map(signal_name, numbers):
            if name in ("SIGTSTP", "SIGCONT"):
                self._pool.tell_all({"type": "job-control", "name": name})
            elif name not in self._hello["signals"]:
                continue
            elif self._first_signal_at is None:
                self._first_signal_at = self._reactor.clock()
                self.on_signal(name)
            elif self._cause and self._reactor.clock() > self._first_signal_at + _ONE_SIGNAL_WITHIN:
                self._cancel(self._cause, 0)

    def _cancel(self, cause: Cause, grace: float | None = None) -> None:
        is_first = self._cause is None
        if is_first:
            self._cause = cause
        elif grace is None:
            return
        assert self._cause
        # Before any step is stopped, so that the runner cannot mistake one for a success.
        self._tell({"type": "cancelled", "cause": self._cause._asdict(), "grace": grace})
        self._stop_steps(str(self._cause), grace)
        if is_first:
            self._note_cause(cause, self._stopped_at)
            self._reactor.start(self._see_runner_out())

    def _note_cause(self, cause: Cause, at: float | None) -> None:
        self._run["cause"] = {**cause._asdict(), "at": at or time.time()}
        if cause != FINISHED:
            self._folder.write("run", self._run)

    def _stop_steps(self, reason: str, grace: float | None) -> None:
        if self._grace is None:
            self._stopped_at = time.time()
            self._grace = Grace(self._reactor.clock, self._run["grace"] if grace is None else grace)
            overdue = self._reactor.after(self._pool.longest_ending(grace))
            self._reactor.start(self._pool.wait_steps_over(overdue))
        elif grace is not None:
            self._grace.shorten(grace)
        self._pool.stop_all(reason, grace)

    async def _see_runner_out(self) -> None:
        if self._owner and self._runner and self._run["is_whole_process"]:
            system.send_signal(self._owner, "SIGCONT")
            await self._reactor.until(lambda: not self._pool.busy)
            patience = self._reactor.after(_RUNNER_ANSWERS_WITHIN)
            if not await self._reactor.until(lambda: self._runner_knows or self._closing, patience):
                system.send_signal(self._owner, "SIGKILL")  # not one line of its Python can run
