"""Ending containers, in whichever process ends their step.

A container is no descendant of its client, so only the engine can end it or confirm that.
"""

from __future__ import annotations

from abc import abstractmethod

from ...core import limits
from ...core.loop import Deadline
from ...core.records import ContainerRecord
from ...core.states import Resource
from ...system import system
from ...system.interface import Process
from . import labels, notify_inside
from .engine import IDENTIFIES_WITHIN, ContainerEngine
from .inspection import is_alive


class Containers(Resource):
    """The containers behind one client, or behind none if it has exited.

    The client ends last. Killed while it creates a container, it leaves one that no listing shows
    yet. So we remove until it has exited by itself, and only then ask for the listing.
    """

    confirm_within = limits.ENGINE_CONFIRMS_WITHIN
    last_resort = "removal"
    keep = False

    def __init__(
        self, engine: ContainerEngine, name: str, signal: str, clients: list[Process]
    ) -> None:
        super().__init__("container", name)
        self._engine = engine
        self._reactor = engine.reactor
        self._signal = signal
        self._clients = clients
        self._removing = False

    @abstractmethod
    async def _listing(self, deadline: Deadline) -> dict[str, bool]:
        """The ids that exist, and whether each is running."""

    @abstractmethod
    async def _remove_for_good(self, targets: list[str], deadline: Deadline) -> None:
        """Remove them, each with or without its anonymous volumes."""

    async def _require_holder(self, deadline: Deadline) -> None:
        """Raises unless the engine that has just listed nothing is the one that would know."""
        await self._engine.require_holder(deadline)

    async def _targets(self, deadline: Deadline) -> list[str]:
        return list(await self._listing(deadline))

    async def _signal_pid_1(self, targets: list[str], deadline: Deadline) -> bool:
        result = await self._engine.call(["kill", f"--signal={self._signal}", *targets], deadline)
        if result.output.strip():
            self.note(self._signal)
        return bool(result.output.strip())

    async def _remove(self, targets: list[str], deadline: Deadline) -> None:
        if targets and self.keep:
            await self._engine.kill(targets, deadline)
        elif targets:
            await self._remove_for_good(targets, deadline)

    async def _wait_clients(self, deadline: Deadline) -> bool:
        self._clients = [p for p in self._clients if not await self._reactor.wait_exit(p, deadline)]
        return not self._clients

    async def terminate(self, deadline: Deadline) -> None:
        self._removing = True
        self.note("kill" if self.keep else "remove")
        patience = self._reactor.after(limits.CLIENT_EXITS_WITHIN, deadline)
        try:
            while True:
                await self._remove(await self._targets(deadline), deadline)
                if await self._wait_clients(self._reactor.after(0.2, patience)):
                    return
                if self._reactor.passed(patience):
                    return
        finally:
            await self._kill_clients()

    async def _kill_clients(self) -> None:
        """For a client that is still pulling an image, or whose engine hangs."""
        if not await self._wait_clients(self._reactor.after(0)):
            self.note("kill the client")
            for client in self._clients:
                system.send_signal(client, "SIGKILL")
            await self._wait_clients(self._reactor.after(2))
            self._client_was_cut_off()

    def _client_was_cut_off(self) -> None:
        pass

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not await self._wait_clients(deadline):
            return False
        # An engine that restarts has the whole grace period to come back, if that is the longer.
        answer_by = _later(self._reactor.after(self.confirm_within), lambda: deadline() + 1)
        if self._removing:
            answer_by = self._reactor.after(self.confirm_within, lambda: deadline() + 1)
        while listing := await self._left(answer_by):
            running = [name for name, is_running in listing.items() if is_running]
            if self._reactor.passed(deadline if running else answer_by):
                return False
            if running and not self._removing:
                if (await self._engine.call(["wait", *running], deadline)).status != 0:
                    await self._reactor.pause(0.1, deadline)
            else:
                await self._remove(list(listing), answer_by)
                if await self._left(answer_by):
                    await self._reactor.pause(0.1, answer_by)  # its own removal is under way
        await self._require_holder(_later(answer_by, self._reactor.after(IDENTIFIES_WITHIN)))
        return True

    async def _left(self, deadline: Deadline) -> dict[str, bool]:
        listing = await self._listing(deadline)
        return {name: running for name, running in listing.items() if running or not self.keep}


class OwnContainer(Containers):
    """One that we named and labelled before the runner started it."""

    def __init__(
        self,
        engine: ContainerEngine,
        signal: str,
        clients: list[Process],
        record: ContainerRecord,
        client_finished: bool,
        client_saw_exit: bool = False,
    ) -> None:
        """A client that finished by itself has no request in flight.

        One that saw its container exit has had that from the right engine, whichever we now reach.
        """
        super().__init__(engine, record["name"] or record["label"], signal, clients)
        self.keep = record["keep"]
        self._record = record
        self._nothing_in_flight = client_finished or bool(clients)
        self._ever_listed = False
        self._client_saw_exit = client_saw_exit

    async def _remove_for_good(self, targets: list[str], deadline: Deadline) -> None:
        await self._engine.remove(targets, deadline, volumes=True)  # as `run --rm` would

    async def _require_holder(self, deadline: Deadline) -> None:
        if not self._client_saw_exit and ("holder" in self._record or not self._ever_listed):
            await self._engine.require_holder(deadline)

    def _client_was_cut_off(self) -> None:
        self._nothing_in_flight = False

    async def _listing(self, deadline: Deadline) -> dict[str, bool]:
        # The whole run's listing, so that its keepers can share one call.
        run, _, _ = self._record["label"].rpartition("-")
        words = ["ps", "--all", f"--filter=label={labels.RUN}={run}"]
        if not self._record["name"]:
            words.append(f"--filter=label={labels.ID}={self._record['label']}")
        lines = await self._engine.ask([*words, "--format={{.Names}} {{.Status}}"], deadline)
        listing = {name: is_alive(status) for name, _, status in _split(lines)}
        if name := self._record["name"]:
            listing = {name: listing[name]} if name in listing else {}
        self._ever_listed |= bool(listing)
        return listing

    async def _targets(self, deadline: Deadline) -> list[str]:
        return [self._record["name"]] if self._record["name"] else await super()._targets(deadline)

    async def notify(self, grace: Deadline) -> bool:
        targets = await self._targets(grace)
        return any(await self._reactor.together(self._notify(name, grace) for name in targets))

    async def _notify(self, name: str, grace: Deadline) -> bool:
        seconds = grace() - self._reactor.clock()
        is_wrapped = self._record["wrapped"]
        script = notify_inside.command(self._signal, self.cancel_signal, is_wrapped, seconds)
        try:
            answer = (await self._engine.call(["exec", name, *script], grace)).output.split()
            if "notified" in answer:
                self.note(self._signal)
                return True
            if "unhandled" in answer:
                return False  # anywhere but as PID 1, the signal would have killed it at once
            return await self._signal_pid_1([name], grace)  # the image has no shell
        except OSError as error:
            self.note(f"notify failed: {error}")
            return False

    async def wait_gone(self, deadline: Deadline) -> bool:
        gone = await super().wait_gone(deadline)
        if gone and not (self._nothing_in_flight or self._ever_listed):
            # The client may have sent its create request and then been killed, with the engine
            # still at work on it. The engine gives no way to wait for that, so we look again.
            self._nothing_in_flight = True
            await self._reactor.pause(limits.REQUEST_LANDS_WITHIN)
            return await super().wait_gone(deadline)
        return gone


def _later(one: Deadline, other: Deadline) -> Deadline:
    return lambda: max(one(), other())


def _split(lines: list[str]) -> list[tuple[str, str, str]]:
    return [line.partition(" ") for line in lines]
