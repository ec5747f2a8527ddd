"""A keeper's work: it runs one step at a time, and reports it over only when nothing is left."""

from __future__ import annotations

import errno
import math
import os
import socket
from collections.abc import Callable, Iterable

from ..core.messages import (
    KeeperToWarden,
    Launch,
    Start,
    StepOrder,
    StopWithRun,
    refusal,
    unhandled,
)
from ..core.records import FindingsRecord, KeeperEntry, StepRecord
from ..core.states import Grace
from ..core.step_table import measured_row
from ..core.steps import grace_of
from ..resources import shared_memory
from ..resources.containers.engine import Share
from ..resources.notice import OutsideSignal
from ..system import system
from ..system.channel import close_all, from_wire
from ..system.interface import Child, Identity, Process, Tree, Usage
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from ..teardown.step import StepTeardown, must_be_stored
from .leftovers import Harm, Leftovers

Env = dict[str, str]

_SHORT_STEP = 0.003


class Keeper:
    """Starts a step, waits for it, and ends what it leaves. Its methods run on the event loop.

    On Windows it is used as it is, inside the warden. Elsewhere `forked.py` gives it a process.
    """

    def __init__(
        self,
        reactor: Reactor,
        folder: RunFolder,
        number: int,
        send: Callable[[KeeperToWarden], bool],
    ) -> None:
        """`send` must not block. It returns False if the warden is known to be gone."""
        self.step: StepRecord | None = None
        self.retired = False
        """Set when the last step left something that the next must not be mixed up with."""
        self.share: Share | None = None
        self._reactor = reactor
        self._folder = folder
        self._entry = f"keeper-{number}"
        self._send = send
        myself = system.process(os.getpid())
        assert myself
        self._identity, self._session = myself.identity, myself.session
        self._host = socket.gethostname()
        self._locks: list[int] = []
        self._tree: Tree | None = None
        self._child: Child | None = None
        self._stopped: str | None = None
        self._grace: Grace | None = None
        self._run_signal: str | None = None
        self._notified: list[Process] = []
        """Those that had the notify signal before the teardown, and were expected to die of it."""
        self._teardown: StepTeardown | None = None
        self._env: Env = {}

    def start(self, message: Start, files: list[int]) -> None:
        """Start the step. The keeper must have no other, and will close the descriptors."""
        step, launch = message["step"], message["launch"]
        stdio, self._locks = files[:3], files[3:]
        self.step, self._stopped, self._grace = step, None, None
        self._reactor.usage, step["session"] = Usage(), self._session
        self._save(None)  # First, so that no process ever exists without a record.
        env = _environment(launch)
        undo = self._before_spawn()
        own_group = not (launch["shares_terminal"] and self._join_runners_group())
        try:
            self._tree = system.new_tree(self._reactor)
            self._child = _spawn(self._tree, launch, env, stdio, step.get("mark"), own_group)
        except (OSError, ValueError) as error:
            self._before_teardown()
            close_all(self._locks)
            self._send(refusal(step["id"], error))
            self._forget_step(keep_entry=False)
            return
        finally:
            undo()
            close_all(stdio)
        step["group"], self._env = self._tree.group, launch["tool_env"] or env
        self._reactor.start(self._supervise(step, self._tree, self._child, launch))

    def obey(self, order: StepOrder | StopWithRun) -> None:
        """Act on an order for the present step. One for an earlier step is dropped."""
        if self.step is None or order.get("id", self.step["id"]) != self.step["id"]:
            return
        match order["type"]:
            case "stop":
                self._stop(order["reason"], order["grace"])
            case "stop-with-run":
                if self._tree and order["scan"]:
                    self._tree.prime(order["scan"])
                self._run_signal = order["signal"]
                self._stop(order["reason"], order["grace"])
            case "signal":
                if main := self._main_process():
                    system.send_signal(main, order["name"])
            case "look":
                if not self._stopped:
                    self._the_teardown().look()
            case "wants-terminal":
                self._offer_terminal(order["name"])
            case _:
                unhandled(order)

    def close(self) -> None:
        """Remove the entry of a keeper that will take no more steps, unless it is still needed."""
        if not self.retired:
            self._folder.remove(self._entry)

    # A keeper with a process of its own overrides these.

    def _before_spawn(self) -> Callable[[], object]:
        """Take on what the tool must inherit and we cannot keep. Returns what undoes that."""
        return lambda: None

    def _join_runners_group(self) -> bool:
        """Join it for this step, if there is a terminal. Returns whether we have."""
        return False

    def _offer_terminal(self, stopped_by: str) -> None:
        """One of the step's processes has been stopped for using the terminal."""

    def _before_teardown(self) -> None:
        """The step no longer runs by itself."""

    async def _outside_signal(self, tree: Tree) -> OutsideSignal | None:
        """The signal that cancelled the run, if one did."""
        return None

    def _after_teardown(self) -> None:
        """The step's processes are gone."""

    def _stop(self, reason: str, grace: float | None = None) -> None:
        if self.step is not None:
            self._stopped = self._stopped or reason
            if self._grace is None:
                self._grace = Grace(self._reactor.clock, grace_of(self.step, grace))
            elif grace is not None:
                self._grace.shorten(grace_of(self.step, grace))

    def _main_process(self) -> Process | None:
        running = self._child and self._child.returncode is None
        return system.process(self._child.pid) if self._child and running else None

    def _save(self, findings: FindingsRecord | None, step: StepRecord | None = None) -> None:
        step = step or self.step
        entry: KeeperEntry = {"keeper": self._identity, "step": step, "findings": findings}
        self._folder.rewrite(self._entry, entry)

    def _the_teardown(self) -> StepTeardown:
        """Most steps end with nothing left, so it is made only when it is needed."""
        step, tree = self.step, self._tree
        assert step and tree

        def save(findings: FindingsRecord | None) -> None:
            self._save(findings)
            if findings is None:  # Otherwise the step's end is about to be reported.
                self._send({"type": "changed", "step": step})

        if self._teardown is None:
            self._teardown = StepTeardown(self._reactor, tree, step, self._env, save, self.share)
        return self._teardown

    def _announce(self, step: StepRecord, child: Child) -> None:
        main = self._main_process()
        step["processes"] = [list(main.identity)] if main else []
        self._save(None)
        self._send(
            {
                "type": "started",
                "id": step["id"],
                "pid": child.pid,
                "process": main.identity if main else None,
                "group": step["group"],
                "keeper": self._identity,
            }
        )

    async def _supervise(self, step: StepRecord, tree: Tree, child: Child, launch: Launch) -> None:
        def has_ended() -> object:
            return child.returncode is not None or self._stopped

        def is_over() -> bool:
            return not (self._stopped or step["container"] or step["teardown"]) and tree.is_empty()

        # A step that is over at once needs only one message, which saves a tenth of its time.
        until, after = self._reactor.until, self._reactor.after
        if not (await until(has_ended, after(_SHORT_STEP)) and is_over()):
            self._announce(step, child)
        while not await until(has_ended, after(tree.track_every)):
            self._the_teardown().look()
        self._before_teardown()
        harm, findings, left = Harm(), None, set[Identity]()
        if not self._stopped and shared_memory.may_be_left_by_death(step, child.returncode):
            shared_memory.claim_for_command(step)
        if "shared_memory" in step or not is_over():
            teardown = self._the_teardown()
            teardown.notified = self._notified
            findings, harm = await self._tear_down(step, tree, child, launch, teardown)
            left = teardown.left_alone
        # A scheduler signals every process at once. The tool may answer with exit status 0 while
        # our own signal is still unread, and the step would then be reported as a success.
        self._reactor.handle_signals()
        self._after_teardown()
        findings = findings or {"resources": [], "spared": [], "kept": []}
        if step["role"] == "tool":
            usage = self._reactor.usage if system.can_fork else None
            row = measured_row(
                step, self._host, child.returncode, usage, self._stopped, harm.failure
            )
            findings["steps"] = [row]
        self._stopped = self._stopped or harm.failure
        self._report(step, child, findings, left, harm.doubt)

    async def _tear_down(
        self, step: StepRecord, tree: Tree, child: Child, launch: Launch, teardown: StepTeardown
    ) -> tuple[FindingsRecord, Harm]:
        def interrupted() -> float:
            return -math.inf if self._stopped else math.inf

        teardown.exit_status = status = child.returncode
        teardown.client_exited_cleanly = status is not None and 0 <= status < 128
        harm, leftovers, has_command = Harm(), None, bool(step["teardown"])
        if not (self._stopped or tree.is_empty()):
            leftovers = Leftovers(self._reactor, step, launch["outputs"], teardown.look)
            harm = await leftovers.wait(interrupted)
        self._grace = self._grace or Grace(self._reactor.clock, step["grace"])
        teardown.outside = await self._outside_signal(tree)
        findings = await teardown.run(self._grace, unfinished=bool(self._stopped))
        await self._reactor.until(lambda: child.returncode is not None, self._reactor.after(0.5))
        if teardown.command_stderr:
            text = f"the teardown command of step {step['name']} said: {teardown.command_stderr}"
            self._send({"type": "warning", "text": text})
        if leftovers and not (any(harm) or self._stopped or has_command):
            harm = leftovers.harm_of_ending()
        return findings, harm

    def _report(
        self,
        step: StepRecord,
        child: Child,
        findings: FindingsRecord,
        left: set[Identity],
        doubt: str | None,
    ) -> None:
        close_all(self._locks)
        keep_entry = must_be_stored(findings)
        self.retired = keep_entry or bool(left)
        was_heard = self._send(
            {
                "type": "ended",
                "id": step["id"],
                "pid": child.pid,
                "status": child.returncode,
                "stopped": self._stopped,
                "doubt": doubt,
                "findings": findings,
                "left": sorted(left),
                "retired": self.retired,
            }
        )
        if keep_entry or not was_heard:
            self._save(findings)  # For whoever writes the report in the warden's place.
            self.retired = keep_entry = True
        self._forget_step(keep_entry)

    def _forget_step(self, keep_entry: bool) -> None:
        if self._tree:
            self._tree.close()
        self.step = self._tree = self._child = self._teardown = None
        if keep_entry:
            self._folder.close(self._entry)
        elif self.retired:
            self._folder.remove(self._entry)
        else:
            self._save(None)


def tool_environment(launch: Launch, names: Iterable[str] | None = None) -> Env:
    """What the tool itself gets, which behind a job script is not what we start the script with.

    With `names`, only those variables need be in it.
    """
    return launch["tool_env"] or _environment(launch, names)


def _environment(launch: Launch, names: Iterable[str] | None = None) -> Env:
    env = launch["env"]
    return {from_wire(name): from_wire(env[name]) for name in names or env if name in env}


def _spawn(
    tree: Tree, launch: Launch, env: Env, stdio: list[int], mark: int | None, own_group: bool
) -> Child:
    if len(stdio) < 3:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    argv = launch["argv"]
    return tree.spawn(
        from_wire(argv) if isinstance(argv, str) else [from_wire(word) for word in argv],
        mark,
        own_group,
        executable=launch["executable"] and from_wire(launch["executable"]),
        shell=launch["shell"],
        env=env,
        cwd=from_wire(launch["cwd"]) or None,
        stdin=stdio[0],
        stdout=stdio[1],
        stderr=stdio[2],
        pass_fds=launch["inherit"],
    )
