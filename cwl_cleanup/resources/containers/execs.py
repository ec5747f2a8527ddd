"""A command that a step runs with `exec` in a container, in whichever process ends the step.

The command ends, with its descendants. The container is not the step's, so it stays.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence

from ...core import limits
from ...core.loop import Deadline
from ...core.records import ExecRecord, StepRecord
from ...core.text import listed
from ...system import system
from ...system.interface import DENIED, Process, Traces, Tree
from ...system.linux import namespaces
from ...system.process_table import ProcessTable
from ..interface import StepResource
from ..notice import Notice, OutsideSignal, new_record
from .attachment import Attachment
from .engine import ContainerEngine
from .exec_sessions import client_record, running, was_typed

_START_REQUEST = re.compile(rb"/exec/([0-9a-f]{64})/start")
_LOOK_EVERY = 0.25
_CLOCKS_AGREE_WITHIN = 0.05

# Each argument is a pid and a start time. It prints those that it was not allowed to signal.
_SIGNAL_INSIDE = """
signal=$1; shift
for target; do
  read -r line <"/proc/${target%:*}/stat" || continue
  set -- ${line##*) }
  [ "${20}" = "${target#*:}" ] || continue
  kill -s "$signal" "${target%:*}" || echo "$target"
  kill -s CONT "${target%:*}"
done
"""


def describe(record: ExecRecord) -> str:
    """A few words for `ps` and the report."""
    return f"exec in container {record['container'][:12]}" if record["container"] else "exec"


class Exec(StepResource):
    """From the record alone. It signals only the processes that the record proves the step's."""

    confirm_within = limits.ENGINE_CONFIRMS_WITHIN

    def __init__(
        self, engine: ContainerEngine, signal: str, record: ExecRecord, save: Callable[[], None]
    ) -> None:
        super().__init__("process", describe(record))
        self.count = len(record["processes"])
        self._engine = engine
        self._reactor = engine.reactor
        self._signal = signal
        self._record = record
        self._save = save
        self._tree: Tree | None = None
        self._killing = False
        self._operands: Sequence[str] = ()

    def _members(self) -> list[Process]:
        """Parents first. A child whose parent ends goes to the container, so each is recorded."""
        known = self._record["processes"]
        if not known:
            return []
        self._tree = self._tree or system.orphaned_tree(self._reactor, Traces(known))
        members = self._tree.members()
        if new := [list(p.identity) for p in members if list(p.identity) not in known]:
            known += new
            self._save()
        self.name, self.count = describe(self._record), len(known)
        return members

    async def _find_processes(self) -> None:
        """Turn the id of the client's session into a process that is proved to be its command."""
        client = self._record.get("client")
        if self._record["processes"] or client is None:
            return
        # The command's own output passes through the client's memory, and may quote a request.
        sessions = await running(self._engine, self._record["sessions"])
        sessions = [session for session in sessions if was_typed(session, client, self._operands)]
        if len(sessions) != 1:
            return
        container = self._record["container"] = sessions[0]["ContainerID"]
        process = system.process(sessions[0]["Pid"])
        parent = process and system.process(process.parent)
        # The pid is the engine's, which may be on another host or in another pid namespace.
        if not (process and parent and container in system.command_line(parent)):
            return
        if system.started_at(process) < client["born"] - _CLOCKS_AGREE_WITHIN:
            return
        # The command may have exited after the engine's answer, and another in that container
        # taken its pid before our look. If it is still running after our look, that was not so.
        if await running(self._engine, [sessions[0]["ID"]]):
            self._record["processes"] = [list(process.identity)]
            self._save()

    async def _send(self, targets: list[Process], name: str, deadline: Deadline) -> None:
        denied = []
        for process in targets:
            if system.send_signal(process, name) != DENIED:
                system.send_signal(process, "SIGCONT")
            elif pid := namespaces.inner_pid(process):
                denied.append(f"{pid}:{process.start}")
        # They belong to a user of the container's, so only a process in there may signal them.
        script = [self._record["container"] or "", "sh", "-c", _SIGNAL_INSIDE, "sh", name[3:]]
        for user in ([], ["--user=0"]):
            if denied:
                result = await self._engine.call(["exec", *user, *script, *denied], deadline)
                denied = [target for target in denied if target in result.output.split()]

    async def notify(self, grace: Deadline) -> bool:
        if members := self._members():
            self._record["notice"] = new_record(grace() - self._reactor.clock())
            await self._send_round(self._notice().first_round(members), grace)
        return bool(self._record["processes"])

    def _notice(self) -> Notice:
        outside = OutsideSignal(self.cancel_signal) if self.cancel_signal else None
        return Notice(self._record["notice"], self._signal, outside)

    async def _notify_those_due(self, members: list[Process], grace: Deadline) -> None:
        period = self._record["notice"]
        is_half_over = time.time() >= (period["since"] + period["until"]) / 2
        await self._send_round(self._notice().later_round(members, is_half_over), grace)

    async def _send_round(self, targets: dict[str, list[Process]], grace: Deadline) -> None:
        if targets:
            self._save()  # First, so that a successor does not notify them again.
        for name, processes in targets.items():
            self.note(name)
            await self._send(processes, name, grace)

    async def terminate(self, deadline: Deadline) -> None:
        self._killing = True
        if self._members():
            self.note("kill")

    async def wait_gone(self, deadline: Deadline) -> bool:
        await self._find_processes()
        if not self._record["processes"]:
            return await self._has_ended_by_itself()
        while members := self._members():
            if self._reactor.passed(deadline):
                if self._killing:
                    names = listed(f"{process.name} (pid {process.pid})" for process in members)
                    self.detail = f"{names} could not be ended"
                return False
            if self._killing:
                await self._send(members, "SIGKILL", deadline)
            elif "notice" in self._record:
                await self._notify_those_due(members, deadline)
            await self._reactor.wait_exit(members[0], self._reactor.after(_LOOK_EVERY, deadline))
        return True

    async def _has_ended_by_itself(self) -> bool:
        if not self._record["sessions"]:
            self.spared[self.name] = "the engine never told us which command was this step's"
            return True
        if await running(self._engine, self._record["sessions"]):
            if self._killing and "holder" not in self._record:
                await self._engine.record_as_holder(self._reactor.after(self.confirm_within))
                self._save()
            if self._killing:
                self.detail = "it still runs, and its processes could not be proved this step's"
            return False
        await self._engine.require_holder(self._reactor.after(self.confirm_within))
        return True


class _Attached(Exec):
    """That of a client, or of Podman's monitor, that still ran when its step began to end."""

    def __init__(self, attachment: Attachment, step: StepRecord, save: Callable[[], None]) -> None:
        client = attachment.client
        record: ExecRecord = {
            **attachment.engine_record(),  # type: ignore[typeddict-item]
            "container": client.options.get("id"),
            "sessions": [],
            "processes": [],
        }
        super().__init__(attachment.engine(record), step["signal"] or "SIGTERM", record, save)
        self._attachment = attachment
        self._operands = client.operands
        self._client = client_record(attachment.born, client.operands)
        self._is_monitor = client.kind == "exec-monitor"
        self._look()
        # Podman's own client only relays. The monitor that it starts is in the step's tree too.
        self._only_relays = not self._is_monitor and attachment.is_local_podman()
        if not self._only_relays:
            step.setdefault("execs", []).append(record)
            save()

    def _clients(self) -> list[Process]:
        family = self._attachment.family[: 1 if self._is_monitor else None]
        return [process for process in family if system.find(process.identity)]

    def _look(self) -> None:
        """What can be learned with no word from the engine."""
        for client in self._clients():
            if self._is_monitor:
                below = ProcessTable(system.processes()).below(client.pid)
                # When the command has ended, the monitor runs Podman to tidy up after it.
                payload = (process for process in below if process.name not in ("podman", "exe"))
                self._record["processes"] = [list(process.identity) for process in payload]
            else:
                seen = system.memory_holds(client, [b"/exec/"], 64 + len(b"/start")) or ()
                ids = {m[1].decode() for m in map(_START_REQUEST.fullmatch, seen) if m}
                self._record["sessions"] = sorted(ids.union(self._record["sessions"]))
                if ids:
                    self._record["client"] = self._client

    async def _find_processes(self) -> None:
        if self._record["processes"] or self._only_relays:
            return
        known = len(self._record["sessions"])
        self._look()
        if len(self._record["sessions"]) > known:
            self._save()
        await super()._find_processes()

    async def notify(self, grace: Deadline) -> bool:
        # A client that has only just started has no command yet.
        while not (self._record["processes"] or self._only_relays or self._reactor.passed(grace)):
            if not (clients := self._clients()):
                break
            await self._reactor.wait_exit(clients[0], self._reactor.after(_LOOK_EVERY, grace))
            await self._find_processes()
        return await super().notify(grace) or self._only_relays or not self._clients()

    async def terminate(self, deadline: Deadline) -> None:
        try:
            await self._find_processes()
            is_known = self._record["processes"] or self._record["sessions"]
            if not (is_known or self._only_relays or self._is_monitor):
                await self._suspect_all_alike(deadline)
            await super().terminate(deadline)
        finally:
            for client in [] if self._is_monitor else self._clients():
                system.send_signal(client, "SIGKILL")

    async def _suspect_all_alike(self, deadline: Deadline) -> None:
        """The client's memory is closed to us. None of these is signalled, but all must end."""
        typed = self._attachment.client.targets
        containers = await self._engine.inspect("container", typed, deadline)
        if not containers and self._clients():
            raise LookupError("its client had to be killed, and its container could not be found")
        for container in containers:
            sessions = await running(self._engine, container.get("ExecIDs") or [])
            alike = (s for s in sessions if was_typed(s, self._client, self._operands))
            self._record["sessions"] += (session["ID"] for session in alike)
            self._record["container"] = container["Id"]
            self.name = describe(self._record)
        self._save()

    async def _has_ended_by_itself(self) -> bool:
        # A client exits when its command has, so without a session that is the only sign.
        return not self._record["sessions"] or await super()._has_ended_by_itself()

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not await super().wait_gone(deadline):
            return False
        for monitor in self._clients() if self._is_monitor and self._killing else ():
            # It tidies up and exits by itself, except that Podman's service has it wait minutes.
            if not await self._reactor.wait_exit(monitor, self._reactor.after(3, deadline)):
                system.send_signal(monitor, "SIGKILL", group=True)
        return all([await self._reactor.wait_exit(client, deadline) for client in self._clients()])


def attached(attachment: Attachment, step: StepRecord, save: Callable[[], None]) -> Exec:
    """The command of an `exec` that is still running, as a resource. Call it before any signal.

    What is proved is added to `step`, and `save` is called each time.
    """
    return _Attached(attachment, step, save)
