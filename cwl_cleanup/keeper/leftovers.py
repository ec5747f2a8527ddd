"""In a keeper: what a tool leaves running when it exits may still be writing its outputs."""

from __future__ import annotations

import os
from collections.abc import Callable
from fnmatch import fnmatchcase

from ..core.loop import Deadline
from ..core.messages import Outputs
from ..core.records import StepRecord
from ..system import system
from ..system.interface import Process
from ..system.reactor import Reactor

_LOOK_EVERY = 0.1


class Leftovers:
    """Decides how long a finished step's processes may go on, and whether ending them does harm."""

    def __init__(
        self,
        reactor: Reactor,
        step: StepRecord,
        outputs: Outputs | None,
        look: Callable[[], list[Process]],
    ) -> None:
        """`look` lists the processes that are left."""
        self._outputs = outputs or Outputs(streams=[], patterns=[], manifest="")
        self._reactor = reactor
        self._step = step
        self._streams = {os.path.realpath(path) for path in self._outputs["streams"]}
        self._directory = os.path.realpath(step["directory"]) + os.sep if step["directory"] else ""
        self._look = look

    async def wait(self, interrupted: Deadline) -> list[Process]:
        """Give them their time. Returns the writers whose work is about to be cut off."""
        lingered = self._reactor.after(self._step["linger"], interrupted)
        while (left := self._look()) and not self._reactor.passed(lingered):
            await self._reactor.wait_exit(left[0], lingered)
        if not left:
            return []

        before = self._progress(left)
        due = self._reactor.after(self._step["grace"], interrupted)
        while (writers := self._writers(left)) and not self._reactor.passed(due):
            # Closing a file raises no event, so this wait alone has a tick.
            await self._reactor.wait_exit(
                next(iter(writers)), self._reactor.after(_LOOK_EVERY, due)
            )
            left = self._look()
        # `sleep 1000 &` holds the captured stdout only because it inherited it, and does nothing.
        idle = self._progress(left) == before
        declared = self._declared() if writers and self._directory else ()

        def is_harmed(path: str) -> bool:
            return not idle if path in self._streams else (path + os.sep).startswith(declared)

        return [process for process, paths in writers.items() if any(map(is_harmed, paths))]

    def _declared(self) -> tuple[str, ...]:
        """The paths that will be collected. A server's log beside them is no loss."""
        directory, patterns = self._directory, self._outputs["patterns"]
        paths = [
            os.path.join(parent, name)
            for parent, directories, files in os.walk(directory)
            for name in directories + files
        ]
        # Through a link, a pattern may reach a file of any name.
        targets = (os.path.realpath(path) + os.sep for path in paths if os.path.islink(path))
        has_links = any(target.startswith(directory) for target in targets)
        if has_links or directory + self._outputs["manifest"] in paths:
            return (directory,)
        return tuple(
            path + os.sep
            for path in paths
            if any(fnmatchcase(path.removeprefix(directory), pattern) for pattern in patterns)
        )

    def _writers(self, processes: list[Process]) -> dict[Process, set[str]]:
        held = {
            p: set(filter(self._may_matter, system.files_open_for_writing(p))) for p in processes
        }
        return {process: paths for process, paths in held.items() if paths}

    def _may_matter(self, path: str) -> bool:
        """Any file in the directory is worth waiting for: it may be renamed when it is whole."""
        return path in self._streams or bool(self._directory and path.startswith(self._directory))

    def _progress(self, processes: list[Process]) -> object:
        sizes = {path: os.path.getsize(path) for path in self._streams if os.path.exists(path)}
        return sizes, {(process.identity, process.cpu) for process in processes}
