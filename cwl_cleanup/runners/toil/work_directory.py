"""In a Toil worker: its own directory, which Toil removes unless the worker is killed."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ...client.run import Run
from ...resources.files import directories
from ..cwltool.scratch import ToilJob, toil_job


def register(run: Run, files: Any, is_disowned: Callable[[], bool]) -> None:
    """Have the warden remove it if the worker dies. `files` is the job's file store."""
    first = os.path.relpath(files.localTempDir, files.workflow_dir).split(os.sep)[0]
    own = os.path.realpath(os.path.join(files.workflow_dir, first))
    is_removed = files.jobStore.config.cleanWorkDir in ("always", "onError")
    toil_job.set(ToilJob(own, os.path.dirname(files.workflow_dir) if is_removed else None))
    if is_removed:
        directory = run.register(directories.new_record(own, exact=True))
        # A disowned worker exits before Toil can remove its directory.
        run.on_close(lambda: is_disowned() or directory.release())
