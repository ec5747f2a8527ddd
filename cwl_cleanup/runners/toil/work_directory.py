"""In a Toil worker: its own directory, which Toil removes unless the worker is killed."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ...client.run import Run
from ...resources.directories import scratch
from ..cwltool.execution import kept_outputs_dir


def register(run: Run, files: Any, is_disowned: Callable[[], bool]) -> None:
    """Have the warden remove it if the worker dies. `files` is the job's file store."""
    if files.jobStore.config.cleanWorkDir in ("always", "onError"):
        first = os.path.relpath(files.localTempDir, files.workflow_dir).split(os.sep)[0]
        kept_outputs_dir.set(os.path.dirname(files.workflow_dir))
        directory = run.register(scratch(os.path.join(files.workflow_dir, first), exact=True))
        # A disowned worker exits before Toil can remove its directory.
        run.on_close(lambda: is_disowned() or directory.release())
