"""In a Toil worker: its own directory, which Toil removes only if it gets to its last lines."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import toil.worker

from ...client.log import warn
from ...client.run import Run
from ...core import limits
from ...core.text import printable
from ...resources.files import directories
from ...system.background import Background
from ...system.deletion import Proof, delete
from .. import patching
from ..cwltool.scratch import ToilJob, toil_job


class WorkDirectory:
    """Sees to it that the directory goes whenever Toil would remove that of a failed job.

    During a job the warden has its record, in case the worker is killed. Before and after, it is
    Toil's to remove, unless we end the worker first. Then `remove_if_left` stands in for Toil.
    """

    def __init__(self) -> None:
        self._is_removed = False
        self._left_to_toil: str | None = None

    def patch(self) -> None:
        """Learn the directory's path as soon as it is made, and when Toil has finished with it."""
        patching.wrap(toil.worker, "workerScript")(self._work)
        patching.wrap(toil.worker, "make_public_dir")(self._make)

    def register(self, run: Run, files: Any, is_disowned: Callable[[], bool]) -> None:
        """Have the warden remove it if the worker dies. `files` is the job's file store."""
        first = os.path.relpath(files.localTempDir, files.workflow_dir).split(os.sep)[0]
        own = os.path.realpath(os.path.join(files.workflow_dir, first))
        outside = os.path.dirname(files.workflow_dir) if self._is_removed else None
        toil_job.set(ToilJob(own, outside))
        if self._is_removed:
            registration = run.register(directories.new_record(own))
            self._left_to_toil = None

            def give_back() -> None:
                if not is_disowned():  # A disowned worker exits before Toil can remove it.
                    registration.release()
                    self._left_to_toil = own

            run.on_close(give_back)

    def remove_if_left(self) -> None:
        """Call this as the worker exits, after its run has closed. It blocks for a bounded time.

        A worker may learn that its leader is dead just after its run has given the directory back.
        It then exits at once, and neither Toil nor the warden would remove the directory.
        """
        if path := self._left_to_toil:
            removal = Background(lambda: delete(path, Proof.OWN_DIRECTORY))
            if problem := removal.problem(limits.FILE_SYSTEM_ANSWERS_WITHIN):
                warn(printable(f"could not remove all of {path} ({problem})"))

    def _work(
        self, original: Callable[..., Any], store: Any, config: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._is_removed = config.cleanWorkDir in ("always", "onError")
        try:
            return original(store, config, *args, **kwargs)
        finally:
            self._left_to_toil = None

    def _make(self, original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
        path = original(*args, **kwargs)
        if self._is_removed:
            self._left_to_toil = path
        return path
