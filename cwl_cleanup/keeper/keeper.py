"""A keeper runs one step at a time, and does not report it over until nothing of it is left."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Callable
from typing import Any

from ..core.registry import RunFolder
from ..core.report import Findings, unconfirmed
from ..core.states import Grace
from ..core.text import listed
from ..core.validation import Json
from ..resources.containers.engine import Share
from ..system import system
from ..system.channel import from_wire
from ..system.interface import Child, Identity, Process, Tree
from ..system.reactor import Reactor
from ..teardown.step import StepEnding
from .leftovers import Leftovers

Env = dict[str, str]


class Keeper:
    def __init__(
        self, reactor: Reactor, folder: RunFolder, number: int, send: Callable[[Json], object]
    ) -> None:
        self.step: Json | None = None
        self.retired = False
        """Set when the last step left something that the next must not be mixed up with."""
        self.share: Share | None = None
        self._reactor = reactor
        self._folder = folder
        self._entry = f"keeper-{number}"
        self._send = send
        self._myself = system.process(os.getpid())
        self._tree: Tree | None = None
        self._child: Child | None = None
        self._stopped: str | None = None
        self._grace: Grace | None = None

    def handle(self, message: Json, stdio: list[int]) -> None:
        if message["type"] == "start":
            self._start(message, stdio)
        elif self.step is None or message.get("id") != self.step["id"]:
            return
        elif message["type"] == "stop":
            if self._tree and "sighting" in message:
                self._tree.prime(message["sighting"])
            self.stop(message["reason"], message["grace"])
        elif message["type"] == "signal" and (main := self.main_process()):
            system.send_signal(main, message["name"])

    def stop(self, reason: str, grace: float | None = None) -> None:
        if self.step is not None:
            self._stopped = self._stopped or reason
            if self.step["role"] in ("evaluator", "monitor"):
                grace = 0  # it has nothing to save
            elif self.step["role"] == "submitter":
                grace = None  # cut short, it would leave a batch job whose id nobody knows
            if self._grace is None:
                self._begin_grace(self.step["grace"] if grace is None else grace)
            elif grace is not None:
                self._grace.shorten(grace)

    def _begin_grace(self, seconds: float) -> Grace:
        self._grace = Grace(self._reactor.clock, seconds)
        return self._grace

    def main_process(self) -> Process | None:
        running = self._child and self._child.returncode is None
        return system.process(self._child.pid) if self._child and running else None

    def before_spawn(self, heritage: Json) -> Callable[[], object]:
        """Returns what undoes it."""
        return lambda: None

    def before_ending(self) -> None:
        """The step no longer runs by itself."""

    def _save(self, findings: Findings | None = None) -> None:
        assert self._myself
        self._folder.rewrite(
            self._entry,
            {
                "keeper": self._myself.identity,
                "step": self.step,
                "findings": findings and findings.to_json(),
            },
        )

    def _save_and_tell(self) -> None:
        self._save()
        self._send({"type": "changed", "step": self.step})

    def _start(self, message: Json, stdio: list[int]) -> None:
        step, launch = message["step"], message["launch"]
        self.step, self._stopped, self._grace = step, None, None
        self._save()
        env = _environment(launch)
        undo = self.before_spawn(message["heritage"])
        try:
            self._tree = system.new_tree(self._reactor)
            self._child = _spawn(self._tree, launch, env, stdio)
        except (OSError, ValueError) as error:
            self._finish(refusal(step["id"], error))
            return
        finally:
            undo()
            for fd in stdio:
                os.close(fd)
        main = system.process(self._child.pid)
        if main:
            step["processes"] = [list(main.identity)]
            self._save()
        self._send(
            {
                "type": "started",
                "id": step["id"],
                "pid": self._child.pid,
                "process": main and main.identity,
                "keeper": self._myself and self._myself.identity,
            }
        )
        self._reactor.start(self._keep(step, self._tree, self._child, launch, env))

    async def _keep(self, step: Json, tree: Tree, child: Child, launch: Json, env: Env) -> None:
        def interrupted() -> float:
            return -math.inf if self._stopped else math.inf

        async def wait_main() -> bool:
            tick = self._reactor.after(tree.track_every)
            return await self._reactor.until(
                lambda: child.returncode is not None or self._stopped, tick
            )

        env = tool_environment(launch, env)
        ending = StepEnding(self._reactor, tree, step, env, self._save_and_tell, self.share)
        while not await wait_main():
            ending.look()
        self.before_ending()
        ending.client_exited_cleanly = child.returncode is not None and 0 <= child.returncode < 128

        cut_off: list[Process] = []
        is_empty = tree.is_empty()
        if not (is_empty or self._stopped):
            leftovers = Leftovers(self._reactor, step, launch.get("outputs"), ending.look)
            cut_off = await leftovers.wait_settled(interrupted)
        if not is_empty or self._stopped or step["container"] or step["teardown"]:
            grace = self._grace or self._begin_grace(step["grace"])
            await ending.run(grace, unfinished=bool(self._stopped))
            await self._reactor.until(
                lambda: child.returncode is not None, self._reactor.after(0.5)
            )
        self._reactor.hear_signals()  # a signal to everyone may have ended the tool before us

        if ending.complaint:
            text = f"the teardown command of step {step['name']} said: {ending.complaint}"
            self._send({"type": "warning", "text": text})
        if cut_off and not self._stopped:
            names = listed(process.name for process in cut_off)
            self._stopped = f"{names} still had an output open for writing, and had to be cut off"
        self._report(step, child, ending.findings, ending.left_alone)

    def _report(self, step: Json, child: Child, findings: Findings, left: set[Identity]) -> None:
        keep_entry = bool(findings.kept or unconfirmed(findings.resources))
        if keep_entry:
            self._save(findings)
        self.retired = keep_entry or bool(left)
        ended = {"type": "ended", "id": step["id"], "status": child.returncode}
        ended |= {"stopped": self._stopped, "findings": findings.to_json(), "left": sorted(left)}
        self._finish(ended, keep_entry)

    def _finish(self, message: Json, keep_entry: bool = False) -> None:
        if self._tree:
            self._tree.close()
        heard = self._send({**message, "retired": self.retired})
        if not heard and "findings" in message and not keep_entry:
            findings = Findings()
            findings.add(message["findings"])
            self._save(findings)  # for whoever writes the report in the warden's place
            keep_entry = True
        self.step = self._tree = self._child = None
        if keep_entry:
            self.retired = True
            self._folder.release(self._entry)
        elif self.retired:
            self._folder.remove(self._entry)
        else:
            self._save()

    def close(self) -> None:
        if not self.retired:
            self._folder.remove(self._entry)


def tool_environment(launch: Json, decoded: Env | None = None) -> Env:
    """What the tool itself gets, which behind a job script is not what we start the script with."""
    return launch.get("tool_env") or decoded or _environment(launch)


def _environment(launch: Json) -> Env:
    return {from_wire(name): from_wire(value) for name, value in launch["env"].items()}


def _spawn(tree: Tree, launch: Json, env: Env, stdio: list[int]) -> Child:
    if len(stdio) < 3:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    argv: Any = launch["argv"]
    return tree.spawn(
        from_wire(argv) if isinstance(argv, str) else [from_wire(word) for word in argv],
        executable=launch["executable"] and from_wire(launch["executable"]),
        shell=launch["shell"],
        env=env,
        cwd=from_wire(launch["cwd"]),
        stdin=stdio[0],
        stdout=stdio[1],
        stderr=stdio[2],
        pass_fds=launch["inherit"],
    )


def refusal(step_id: int, error: Exception) -> Json:
    filename = getattr(error, "filename", None)
    return {
        "type": "refused",
        "id": step_id,
        "errno": getattr(error, "errno", None),
        "text": getattr(error, "strerror", None) or str(error),
        "filename": filename and os.fsdecode(filename),
    }
