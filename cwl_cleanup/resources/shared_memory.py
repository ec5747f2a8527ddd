"""The shared memory of a step that is cut short, in whichever process ends or shows that step.

The kernel records who made a System V segment, so one that the step made is removed. That proof
needs the processes alive, and the removal needs them gone, so there is one look before any signal
and one afterwards. Nothing records who made a file in /dev/shm, so such a file is only ever named.
"""

from __future__ import annotations

import signal

from ..core.loop import Deadline
from ..core.records import SharedMemoryRecord, StepRecord
from ..system import system
from ..system.interface import Process
from ..system.linux import shared_memory as kernel
from ..system.linux.shared_memory import Segment
from .interface import StepResource

KIND = "shared-memory-segment"

# The kernel stamps segments and files with the time of its last tick.
_TICK = 0.02
# Whichever Podman command comes first makes the locks that all of this user's containers use.
_SHARED_BY_ALL = ("libpod_lock", "libpod_rootless_lock")
_IN_USE = "the step made it, but another process is using it"
_UNPROVED = "it appeared while the step ran, but is not proved to be the step's"


def describe(record: SharedMemoryRecord) -> str:
    """As `ipcs -m` or `ls` would show it."""
    return _describe_file(record["name"]) if record["name"] else f"shared memory id {record['id']}"


def _describe_file(name: str) -> str:
    return f"shared memory {kernel.DIRECTORY}/{name}"


def _record(segment: Segment) -> SharedMemoryRecord:
    """The kernel gives ids out again, so the time is part of the identity."""
    return {"name": None, "id": segment.id, "made": segment.changed}


def _segments_since(started: float) -> list[Segment]:
    return [segment for segment in kernel.segments() if segment.changed >= int(started - _TICK)]


def _files_since(started: float) -> list[str]:
    return [name for name in kernel.files(started - _TICK) if not name.startswith(_SHARED_BY_ALL)]


def has_appeared_since(started: float) -> bool:
    """Whether a step that began then, or later, could have any."""
    return bool(_segments_since(started) or _files_since(started))


def may_be_left_by_death(step: StepRecord, status: int | None) -> bool:
    """Whether a signal ended the step's command, and it could have any.

    A shell in front of the tool reports that as 128 plus the signal's number.
    """
    by_signal = status is not None and (status < 0 or 128 < status < 128 + signal.NSIG)
    return by_signal and step["role"] == "tool" and has_appeared_since(step["started"])


def claim_for_command(step: StepRecord) -> None:
    """Add to `step` the segments that its command made. Call it as soon as that has been reaped.

    The command has held its pid for as long as the step has run, so nobody else can have had it.
    """
    pids = [pid for pid, _ in step["processes"][:1]]
    made = [_record(s) for s in _segments_since(step["started"]) if s.creator in pids]
    step["shared_memory"] = step.get("shared_memory", []) + made


def _could_have_made(process: Process, segment: Segment) -> bool:
    """An older segment is that of an earlier process with the same pid."""
    return process.pid == segment.creator and segment.changed >= int(
        system.started_at(process) - _TICK
    )


def _has_living_creator(segment: Segment) -> bool:
    creator = system.process(segment.creator)
    return bool(creator and _could_have_made(creator, segment))


def made_by(processes: list[Process], step: StepRecord) -> list[SharedMemoryRecord]:
    """The segments that these living processes of the step are proved to have made."""
    young = _segments_since(step["started"])
    return [_record(s) for s in young if any(_could_have_made(p, s) for p in processes)]


class SharedMemory(StepResource):
    """Make it before any signal, and end it once the step's processes are gone."""

    last_resort = "removal"

    def __init__(self, step: StepRecord, processes: list[Process]) -> None:
        """It adds what it proves to `step`, which the caller must then save."""
        super().__init__(KIND, "shared memory")
        self.count = 0
        self._step = step
        self._removed: list[SharedMemoryRecord] | None = None
        known = step.get("shared_memory", [])
        if new := [record for record in made_by(processes, step) if record not in known]:
            step["shared_memory"] = known + new
        # Their creators may be another step's, and be gone by the time of our second look.
        young = _segments_since(step["started"])
        self._claimed = [_record(segment) for segment in young if _has_living_creator(segment)]

    async def terminate(self, deadline: Deadline) -> None:
        self.note("remove")
        self._removed = []
        for segment in _segments_since(self._step["started"]):
            record = _record(segment)
            is_ours = record in self._step.get("shared_memory", [])
            if is_ours and not segment.attached:
                kernel.remove_segment(segment)
                self._removed.append(record)
                self.name, self.count = ", ".join(map(describe, self._removed)), len(self._removed)
            elif is_ours:
                self.spared[describe(record)] = _IN_USE
            elif not (segment.attached or record in self._claimed or _has_living_creator(segment)):
                self.spared[describe(record)] = _UNPROVED
        for name in _files_since(self._step["started"]):
            if kernel.may_be_abandoned(name):
                self.spared[_describe_file(name)] = _UNPROVED

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not self._removed:
            return self._removed is not None
        return not any(_record(s) in self._removed for s in _segments_since(self._step["started"]))
