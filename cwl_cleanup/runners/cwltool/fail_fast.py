"""In cwltool: `fail_fast` under the parallel executor. The first failure ends the other steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ...core.cause import Cause
from .. import patching
from .execution import Execution

Jobs = Iterator[Any]


def patch(workflow_job: ModuleType) -> None:
    """A step can also fail before it has a job: in `valueFrom`, say, or in building its command."""
    workflow = workflow_job.WorkflowJob
    patching.wrap(workflow, "try_make_job")(_try_make_job)
    patching.wrap(workflow_job.WorkflowJobStep, "job")(_job)


def watch(execution: Execution, job: Any, runtime: Any) -> None:
    """Have this job's failure end the others, and have it not start after another's."""
    report, run = job.output_callback, job.run

    def report_and_abandon(outputs: Any, status: str) -> None:
        if status not in ("success", "skipped"):
            _abandon(execution, f"step {getattr(job, 'name', 'with an expression')}")
        report(outputs, status)

    def run_unless_abandoned(*args: Any) -> None:
        if not execution.abandoned:
            run(*args)
            return
        with runtime.workflow_eval_lock:
            report({}, "permanentFail")

    job.output_callback, job.run = report_and_abandon, run_unless_abandoned


def _try_make_job(original: Callable[..., Jobs], workflow: Any, step: Any, *args: Any) -> Jobs:
    jobs = original(workflow, step, *args)
    # It turns some exceptions into a status.
    return _watching(jobs, step, lambda: workflow.processStatus == "permanentFail")


def _job(original: Callable[..., Jobs], step: Any, *args: Any, **kwargs: Any) -> Jobs:
    return _watching(original(step, *args, **kwargs), step, lambda: False)


def _watching(jobs: Jobs, step: Any, has_failed: Callable[[], bool]) -> Jobs:
    execution = Execution.current()
    if not (execution and execution.eval_lock and execution.run.settings.fail_fast):
        return jobs

    def watched() -> Jobs:
        try:
            yield from jobs
        except Exception:
            _abandon(execution, step.name)
            raise
        if has_failed():
            _abandon(execution, step.name)

    return watched()


def _abandon(execution: Execution, step: str) -> None:
    if not execution.abandoned:
        reason = f"{step} failed, and fail_fast is on"
        execution.run.note_ending(Cause("fail-fast", reason))
        execution.abandon(reason)
