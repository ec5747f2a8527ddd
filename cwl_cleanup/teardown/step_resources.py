"""Finds what a step holds beside its processes, for whichever process ends or shows that step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping

from ..core.records import EngineRecord, StepRecord
from ..core.states import Resource
from ..resources import notice, shared_memory
from ..resources.batch import launched_jobs, launchers
from ..resources.containers import adopted, builds, clients, execs
from ..resources.containers.attachment import Attachment
from ..resources.containers.container import OwnContainer
from ..resources.containers.engine import ContainerEngine, Share, environment_for
from ..resources.detached import submitted_jobs
from ..system import system
from ..system.interface import Process, Tree
from ..system.process_table import ProcessTable
from ..system.reactor import Reactor

_ENGINES = ("docker", "podman")


class StepResources:
    """Turns a step's record and its running clients into resources, each of them once.

    It adds what it learns to the record, and calls `save`. Look before sending any signal, because
    the signal may end a client, and the proof with it.
    """

    def __init__(
        self,
        reactor: Reactor,
        tree: Tree,
        step: StepRecord,
        env: Mapping[str, str] | None,
        save: Callable[[], None],
        share: Share | None,
    ) -> None:
        self._reactor = reactor
        self._tree = tree
        self._step = step
        self._env = env
        self._save = save
        self._share = share
        self._signal = step["signal"] or "SIGTERM"
        self._claimed: set[object] = set()

    def containers(
        self, engine_processes: list[Process], late: bool, client_finished: bool, saw_exit: bool
    ) -> list[Resource]:
        """The containers, and the commands in others' containers. The last look is `late`.

        `client_finished` says that the step's own client exited by itself, and so has no request in
        flight. `saw_exit` says that its status was its container's, which has therefore exited.
        """
        found: list[Resource] = []
        table, own = ProcessTable(engine_processes), self._step["container"]
        tops = {process: system.command_line(process) for process in _tops(engine_processes)}
        ours = [p for p, argv in tops.items() if own and clients.runs(argv, own)]
        if own and (ours or late) and self._claim("own"):
            engine = ContainerEngine(self._reactor, own, self._env, self._share)
            found.append(OwnContainer(engine, self._signal, ours, own, client_finished, saw_exit))
        if self._claim("recorded"):
            found += self._recorded(list(tops))
        for top, argv in tops.items():
            client = clients.parse(argv) or clients.parse_monitor(argv)
            # A container's monitor is a detached container's only if it outlives the clients.
            if not client or client.kind == "untraced" or (client.kind == "monitor" and not late):
                continue
            if top in ours or (own and own["name"] in argv) or not self._claim(top.identity):
                continue
            attachment = Attachment(self._reactor, client, table.families([top]))
            if client.kind in ("exec", "exec-monitor"):
                found.append(execs.attached(attachment, self._step, self._save))
            else:
                found.append(adopted.adopt(attachment, self._step, self._tree.members, self._save))
        return found

    def _recorded(self, living: list[Process]) -> Iterator[Resource]:
        for record in self._step["adopted"]:
            yield adopted.Adopted(self._engine(record, living), self._signal, record, self._save)
        for command in self._step.get("execs", ()):
            yield execs.Exec(self._engine(command, living), self._signal, command, self._save)

    def _engine(self, record: EngineRecord, living: list[Process]) -> ContainerEngine:
        """For what a dead keeper recorded. A tool may have set the engine's variables itself."""
        candidates = [self._env, *map(_environment, living), None]
        return ContainerEngine(self._reactor, record, environment_for(record, candidates))

    def jobs(self, processes: list[Process]) -> list[Resource]:
        """The jobs of the `sbatch` commands among these processes, and those on record."""
        envs = {}
        for client in (p for p in processes if p.name == submitted_jobs.PROGRAM):
            envs[client.identity] = env = _environment(client)
            known = [tuple(record["client"]) for record in self._step.get("submissions", ())]
            if client.identity not in known and (record := submitted_jobs.look_at(client, env)):
                self._step.setdefault("submissions", []).append(record)
                self._save()
        return [
            submitted_jobs.SubmittedJob(
                self._reactor, r, envs.get((r["client"][0], r["client"][1]), self._env)
            )
            for r in self._step.get("submissions", ())
            if r["is_certain"]
        ]

    def launches(self, processes: list[Process]) -> list[Resource]:
        """The work of the `srun` and `salloc` commands among them, and that on record.

        Put these before the step's processes, so that an `salloc` is held before its command ends.
        """
        for client in launchers.among(processes):
            known = [tuple(record["client"]) for record in self._step.get("launches", ())]
            record = client.identity not in known and launchers.look_at(
                client, _environment(client)
            )
            if record:
                self._step.setdefault("launches", []).append(record)
                self._save()
        found: list[Resource] = []
        for launch in self._step.get("launches", ()):
            if self._claim(("launch", *launch["client"])):
                alive = system.find(launch["client"])
                children = [p for p in processes if alive and p.parent == alive.pid]
                handlers = list(_handlers_above(alive, processes, self._signal))
                env = _environment(alive) if alive else self._env
                found.append(
                    launched_jobs.LaunchedJob(
                        self._reactor, launch, children, handlers, self._signal, env, self._save
                    )
                )
        return found

    def builds(self, processes: list[Process]) -> list[Resource]:
        """The builds among these processes, and those on record. End them after the processes."""
        building = {p: c for p, c in _clients(processes) if c.kind == "build"}
        found: list[Resource] = [
            builds.Build(self._engine(record, list(building)), record)
            for record in self._step.get("builds", ())
        ]
        for top in _tops(list(building)):
            family = ProcessTable(processes).families([top])
            attachment = Attachment(self._reactor, building[top], family)
            found.append(builds.attached(attachment, self._step, self._save))
        return found

    def shared_memory(self, processes: list[Process]) -> list[Resource]:
        """What the tool's processes have made. End it after them."""
        if not _may_have_shared_memory(self._step):
            return []
        before = self._step.get("shared_memory")
        memory = shared_memory.SharedMemory(self._step, processes)
        if self._step.get("shared_memory") != before:
            self._save()
        return [memory]

    def _claim(self, key: object) -> bool:
        is_new = key not in self._claimed
        self._claimed.add(key)
        return is_new


def describe(step: StepRecord, processes: list[Process]) -> list[tuple[str, str]]:
    """The kind and a description of all that a cancel would end beside processes and containers.

    It goes by the record and by the step's living `processes`, and asks no engine or scheduler.
    """
    found = [("process", execs.describe(record)) for record in step.get("execs", ())]
    attached = dict(_clients(processes))
    for client in (attached[process] for process in _tops(list(attached))):
        if client.kind == "exec" and not step.get("execs"):
            found.append(("process", f"exec in container {' or '.join(client.targets)}"))
    if step.get("builds") or any(client.kind == "build" for client in attached.values()):
        found.append(("container", f"containers {builds.NAME}"))
    submitters = (process for process in processes if process.name == submitted_jobs.PROGRAM)
    looks = (submitted_jobs.look_at(process, _environment(process)) for process in submitters)
    for job in (*step.get("submissions", ()), *filter(None, looks)):
        found.append(("batch-job", f"slurm job {submitted_jobs.describe(job)}"))
    running = (launchers.look_at(p, _environment(p)) for p in launchers.among(processes))
    for launch in step.get("launches") or filter(None, running):
        found.append(("batch-job", f"slurm job {launchers.describe(launch)}"))
    may_have = processes and _may_have_shared_memory(step)
    made = shared_memory.made_by(processes, step) if may_have else []
    for memory in (*step.get("shared_memory", ()), *made):
        found.append((shared_memory.KIND, shared_memory.describe(memory)))
    return list(dict.fromkeys(found))


def _may_have_shared_memory(step: StepRecord) -> bool:
    """The runner's own helpers make none, and a container's goes with the container."""
    return step["role"] == "tool" and not step["container"]


def _clients(processes: list[Process]) -> Iterator[tuple[Process, clients.Client]]:
    for process in processes:
        if process.name in _ENGINES and (client := clients.parse(system.command_line(process))):
            yield process, client


def _handlers_above(
    process: Process | None, processes: list[Process], signal: str
) -> Iterator[Process]:
    by_pid = {each.pid: each for each in processes}
    while process and (process := by_pid.pop(process.parent, None)):
        is_exempt = notice.is_shell(process) or process.name in launchers.PROGRAMS
        if process.catches(signal) and not is_exempt:
            yield process


def _tops(processes: list[Process]) -> list[Process]:
    pids = {process.pid for process in processes}
    return [process for process in processes if process.parent not in pids]


def _environment(process: Process) -> dict[str, str]:
    surroundings = system.surroundings(process)
    return surroundings[0] if surroundings else dict(os.environ)
