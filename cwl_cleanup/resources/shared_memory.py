"""The shared memory of a step that is cut short, in whichever process ends or shows that step.

docs/containers.md has the rules. The proof needs the processes alive, and the removal needs them
gone, so there is one look before any signal and one afterwards.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ..core.loop import Deadline, Loop
from ..core.records import SharedMemoryRecord, StepRecord
from ..system import system
from ..system.interface import Process
from ..system.linux import shared_memory as kernel
from ..system.linux.shared_memory import File, Segment
from .step_resource import StepResource

KIND = "shared-memory-segment"

# The kernel stamps both with the time of its last tick.
_TICK = 0.02
_OTHERS_LOOK_FOR = 0.5
_TRY_AGAIN_EVERY = 0.02
# Whichever Podman command comes first makes the locks that all of this user's containers use.
_SHARED_BY_ALL = ("libpod_lock", "libpod_rootless_lock")
_IN_USE = "the step made it, but another process is using it"
_UNPROVED = "it appeared while the step ran, but is not proved to be the step's"


def describe(record: SharedMemoryRecord) -> str:
    """As `ipcs -m` or `ls` would show it."""
    where = f"{kernel.DIRECTORY}/{record['name']}" if record["name"] else f"id {record['id']}"
    return f"shared memory {where}"


def _record(thing: Segment | File) -> SharedMemoryRecord:
    """The kernel gives ids and inode numbers out again, so the time is part of the identity."""
    if isinstance(thing, Segment):
        return {"name": None, "id": thing.id, "made": thing.changed}
    return {"name": thing.name, "id": thing.inode, "made": thing.born or 0}


def _since_the_start(step: StepRecord) -> list[Segment | File]:
    since = step["started"] - _TICK
    files = (
        file
        for file in kernel.files(since)
        if (file.born or file.changed) >= since and not file.name.startswith(_SHARED_BY_ALL)
    )
    return [*(segment for segment in kernel.segments() if segment.changed >= int(since)), *files]


def _could_have_made(process: Process, segment: Segment) -> bool:
    """An older segment is that of an earlier process with the same pid."""
    return process.pid == segment.creator and segment.changed >= int(
        system.started_at(process) - _TICK
    )


def made_by(processes: list[Process], step: StepRecord) -> list[SharedMemoryRecord]:
    """What these living processes of the step are proved to have made."""
    return _made_by(processes, _since_the_start(step))


def _made_by(processes: list[Process], young: list[Segment | File]) -> list[SharedMemoryRecord]:
    segments = [thing for thing in young if isinstance(thing, Segment)]
    files = [thing for thing in young if isinstance(thing, File) and thing.born]
    ours: list[Segment | File] = [
        segment for segment in segments if any(_could_have_made(p, segment) for p in processes)
    ]
    # The kernel records no creator for a file. So it must be younger than a process that maps it
    # for writing, and hold no page that the step's processes have not touched themselves.
    mapped = {p: kernel.mapped_for_writing(p, files) for p in processes} if files else {}
    for file in files:
        users = [process for process in mapped if file in mapped[process]]
        is_younger = any(system.started_at(p) - _TICK <= (file.born or 0) for p in users)
        if is_younger and sum(mapped[process][file] for process in users) >= file.allocated:
            ours.append(file)
    return list(map(_record, ours))


class SharedMemory(StepResource):
    """Make it before any signal, and end it once the step's processes are gone."""

    last_resort = "removal"

    def __init__(self, loop: Loop, step: StepRecord, processes: list[Process]) -> None:
        """It adds what it proves to `step`, which the caller must then save."""
        super().__init__(KIND, "shared memory")
        self.count = 0
        self._loop = loop
        self._step = step
        self._removed: list[SharedMemoryRecord] | None = None
        self._pids = {process.pid for process in processes}
        known, young = step.get("shared_memory", []), _since_the_start(step)
        if new := [record for record in _made_by(processes, young) if record not in known]:
            step["shared_memory"] = known + new
        # Their creators may be another step's, and be gone by the time of our second look.
        self._others = [_record(thing) for thing in young if self._has_another_creator(thing)]

    def _has_another_creator(self, thing: Segment | File) -> bool:
        if isinstance(thing, File) or thing.creator in self._pids:
            return False
        creator = system.process(thing.creator)
        return bool(creator and _could_have_made(creator, thing))

    def _removable(self) -> Iterator[Segment | File]:
        """Each is known to be unused until the next is asked for. The rest go into `spared`."""
        self.spared = {}
        for thing in _since_the_start(self._step):
            record = _record(thing)
            is_ours = record in self._step.get("shared_memory", [])
            if record in self._others or (not is_ours and self._has_another_creator(thing)):
                continue
            try:
                with _sole_use(thing) as is_unused:
                    if is_ours and is_unused:
                        yield thing
                    elif is_ours or is_unused:
                        self.spared[describe(record)] = _IN_USE if is_ours else _UNPROVED
            except FileNotFoundError:
                pass
            except BlockingIOError:  # Another keeper is looking at it.
                if is_ours:
                    self.spared[describe(record)] = _IN_USE
            except OSError as error:
                self.spared[describe(record)] = f"we cannot tell who uses it: {error.strerror}"

    def _remove_unused(self, removed: list[SharedMemoryRecord]) -> bool:
        """Adds to `removed`. Returns whether that is the last of what the step made."""
        for thing in self._removable():
            if _record(thing) not in removed:
                removed.append(_record(thing))
            self.name, self.count = ", ".join(map(describe, removed)), len(removed)
            if isinstance(thing, Segment):
                kernel.remove_segment(thing)
            else:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(kernel.DIRECTORY, thing.name))
        return not any(
            describe(made) in self.spared for made in self._step.get("shared_memory", ())
        )

    async def terminate(self, deadline: Deadline) -> None:
        self.note("remove")
        removed = self._removed = []
        # The keeper of any other step that is ending opens each young file, to see who uses it.
        # For that moment the file is in use, and no event tells us when it is closed.
        patience = self._loop.after(_OTHERS_LOOK_FOR, deadline)
        await self._loop.until(lambda: self._remove_unused(removed), patience, _TRY_AGAIN_EVERY)

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not self._removed:
            return self._removed is not None
        return not any(_record(thing) in self._removed for thing in _since_the_start(self._step))


def _sole_use(thing: Segment | File) -> contextlib.AbstractContextManager[bool]:
    if isinstance(thing, Segment):
        return contextlib.nullcontext(thing.attached == 0)
    return kernel.sole_use(thing)
