"""In the leader: `fail_fast` for Toil 8.0, which has no `--stopOnFirstFailure`."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from toil.exceptions import FailedJobsException

from .. import patching


def patch(leader: ModuleType) -> None:
    """A Toil that has the option raises before our wrapper could, so nothing changes there."""
    patching.wrap(leader.Leader, "processTotallyFailedJob")(_stop_if_asked)


def _stop_if_asked(original: Callable[..., None], leader: Any, job_id: str) -> None:
    original(leader, job_id)
    if getattr(leader.config, "stop_on_first_failure", False):
        failed = [leader.toilState.get_job(job_id)]
        raise FailedJobsException(leader.jobStore, failed, leader.recommended_fail_exit_code)
