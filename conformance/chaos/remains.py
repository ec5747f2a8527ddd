"""What a run has left, by the kernel's and the engine's own listings."""

from dataclasses import dataclass, field

from ..harness import Process
from . import ours
from .disturbance import Disturbance
from .holdings import DETACHED, SCRATCH_FILE, SECRET_FILE
from .launch import Starter


@dataclass
class Remains:
    processes: list[str] = field(default_factory=list)
    in_engine: list[str] = field(default_factory=list)
    """Containers, their anonymous volumes, and commands of `docker exec`."""
    at_rest: list[str] = field(default_factory=list)
    """Shared memory, scratch files and secret files."""
    not_torn_down: list[str] = field(default_factory=list)
    """Teardown commands that have not run."""
    harm: list[str] = field(default_factory=list)
    """What was done that should not have been."""

    @property
    def running(self) -> list[str]:
        return [*self.processes, *self.in_engine]


def find_remains(starter: Starter, processes: list[Process], done: Disturbance | None) -> Remains:
    """`done` is None after a rerun, whose tools take nothing but their files."""
    remains = Remains(processes=[str(process) for process in ours.without_spares(processes)])
    _look_in_engine(starter, remains)
    directory = starter.trial.directory
    for path in starter.files():
        if path.name in (SCRATCH_FILE, SECRET_FILE):
            remains.at_rest.append(f"the file {path.relative_to(directory)}")
    if done:
        _look_at_holdings(starter, done, remains)
    return remains


def _look_in_engine(starter: Starter, remains: Remains) -> None:
    if not (docker := starter.docker):
        return
    place, has_bystander = starter.place, False
    for container in docker.containers():
        state = container["State"]["Status"]
        if container["Id"] == place.shared_container:
            has_bystander = state == "running"
        elif starter.trial.name in str(container):
            remains.in_engine.append(f"container {container['Id'][:12]} ({state})")
    if not has_bystander:
        remains.harm.append("a bystander container was stopped")
    elif (
        starter.plan.workflow.holding("docker-exec")
        and place.exec_command in docker.call("docker", "top", place.shared_container).stdout
    ):
        remains.in_engine.append("the command of a `docker exec`")
    remains.in_engine += [f"volume {name[:12]}" for name in starter.volumes()]


def _look_at_holdings(starter: Starter, done: Disturbance, remains: Remains) -> None:
    workflow = starter.plan.workflow
    # With neither a warden nor a registry, nobody knows the directories that the work is tied to.
    is_unrecorded = done.did("full-registry") and done.did("kill-warden", "kill-all")
    if is_unrecorded and any(map(workflow.holding, DETACHED)):
        remains.in_engine = []
    # A segment that is made while its step is being ended is not promised to go.
    for index in done.ready.intersection(workflow.holding("shared-memory")):
        remains.at_rest += starter.place.segments(index)
        if not starter.place.has_shared_file(index):  # Nothing proves who made such a file.
            remains.harm.append(f"the file in /dev/shm that step{index} had mapped was deleted")
    for index in starter.marks("ready").intersection(workflow.holding("teardown")):
        log = starter.trial.directory / f"teardown.{index}"
        runs = len(log.read_text().split()) if log.exists() else 0
        if not runs:
            remains.not_torn_down.append(f"the teardown command of step{index} not run")
        # Whoever takes over from a killed keeper cannot know whether the command had finished.
        elif runs > 1 and not done.did("kill-keeper", "kill-all"):
            remains.harm.append(f"the teardown command of step{index} ran {runs} times")
