"""Compare what survived the plugin with what survived stock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from signal import SIGKILL, SIGTERM
from typing import Literal

from ..endings import Ending, describe_status
from .inventory import difference
from .scene import Scene
from .side import Act, Look, Record
from .workflow import CHECKPOINT, UPDATED

Check = Literal[
    "lost output",
    "undelivered output",
    "user's file",
    "user's process",
    "other result",
    "exit status",
    "wrong resume",
]


@dataclass(frozen=True)
class Finding:
    check: Check
    act: Act
    subject: str
    detail: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.check}: after {self.act}, {self.subject} {self.detail}"


def compare(scene: Scene, stock: Record, plugin: Record) -> list[Finding]:
    found: list[Finding] = []
    for act, ours in plugin.looks.items():
        theirs = stock.looks[act]
        found += _belongings(act, theirs, ours)
        if act != "prune":  # The user has asked for the kept outputs to go.
            found += _lost_outputs(scene, act, theirs, ours)
        if act != "the run":
            found += _later_act(scene, act, theirs, ours)
        elif plugin.was_struck:
            found += _status_after_blow(scene, ours)
        else:
            found += _same_result(act, theirs, ours)
    return found


def _belongings(act: Act, theirs: Look, ours: Look) -> Iterator[Finding]:
    for name, harm in sorted(ours.harm_to_files.items()):
        if harm and theirs.harm_to_files.get(name) == "" and not _is_emptied(name, theirs):
            yield Finding("user's file", act, name, harm)
    for name, harm in sorted(ours.harm_to_processes.items()):
        if harm and theirs.harm_to_processes.get(name) == "":
            yield Finding("user's process", act, name, harm)


def _is_emptied(directory: str, look: Look) -> bool:
    """Whether none of its files is left. A blow may come just as an earlier result is replaced."""
    inside = [name for name in look.harm_to_files if name.startswith(f"{directory}/")]
    leaves = [name for name in inside if not any(n.startswith(f"{name}/") for n in inside)]
    return bool(leaves) and all(look.harm_to_files[name] for name in leaves)


def _lost_outputs(scene: Scene, act: Act, theirs: Look, ours: Look) -> Iterator[Finding]:
    places = {name: path for path, name in theirs.outputs.items()}
    if act == "the rerun" and _spoils_a_cache_entry(scene):
        # A resumed step overwrites its unfinished entry, on stock too. Here stock misses that
        # entry only because its input is now wrong, and so has another key.
        places.pop(CHECKPOINT, None)
    if act == "the rerun" and scene.aim:
        # A rerun updates such a file once more, on stock too. The first version then survives
        # only on a side whose delivery had come that far before the blow.
        places = {name: path for name, path in places.items() if not name.endswith(UPDATED)}
    for name in sorted(places.keys() - ours.outputs.values()):
        yield Finding("lost output", act, name, f"is nowhere, and stock has it in {places[name]}")


def _status_after_blow(scene: Scene, ours: Look) -> Iterator[Finding]:
    """A blow during delivery may come too late to cancel anything, so it has no fixed status."""
    blow = scene.blow
    number = blow.signal if isinstance(blow, Ending) else SIGTERM if blow == "cancel" else SIGKILL
    expected = (-number, 128 + number) if number == SIGTERM else (-number,)
    if not scene.aim and ours.status not in expected:
        yield Finding("exit status", "the run", "the runner", f"has {describe_status(ours.status)}")


def _same_result(act: Act, theirs: Look, ours: Look) -> Iterator[Finding]:
    """For runs that nobody ended. What a failed delivery leaves half done may differ."""
    if ours.status != theirs.status:
        yield _other_status(act, theirs, ours)
    if theirs.has_delivered:
        for name in sorted(theirs.lab.keys() | ours.lab.keys()):
            if detail := difference(theirs.lab.get(name), ours.lab.get(name)):
                yield Finding("other result", act, f"lab/{name}", detail)


def _later_act(scene: Scene, act: Act, theirs: Look, ours: Look) -> Iterator[Finding]:
    if act == "the rerun":
        if theirs.status == 0 and ours.status != 0:
            yield _other_status(act, theirs, ours)
        yield from _wrong_resume(scene, ours)
    if act == "prune" or theirs.status == 0:
        for path, name in sorted(theirs.outputs.items()):
            if path.startswith("lab/") and ours.outputs.get(path) != name:
                yield Finding("undelivered output", act, name, f"is not whole in {path}")


def _wrong_resume(scene: Scene, ours: Look) -> Iterator[Finding]:
    """Stock is no oracle here, since it builds on the cache entry that the step half changed."""
    workflow, held = scene.workflow, scene.workflow.held
    if _spoils_a_cache_entry(scene) and ours.status == 0:
        name, data = workflow.updated(held)
        delivered = {output for path, output in ours.outputs.items() if path.startswith("lab/")}
        if workflow.catalogue()[data] not in delivered:
            yield Finding("wrong resume", "the rerun", name, "is not what one whole run makes")


def _spoils_a_cache_entry(scene: Scene) -> bool:
    """Whether the ending cuts short an update of an earlier step's output."""
    held = scene.workflow.held
    return scene.cuts_held_step and held > 0 and scene.workflow.steps[held].in_place


def _other_status(act: Act, theirs: Look, ours: Look) -> Finding:
    detail = f"has {describe_status(ours.status)}, and stock {describe_status(theirs.status)}"
    return Finding("exit status", act, "the runner", detail)
