"""In cwltool: runs each execution within the run, and mends the parallel executor's deadlock."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from cwltool.context import RuntimeContext
from cwltool.task_queue import TaskQueue

from ...client.run import Run
from ...core.errors import Cancelled
from .. import patching
from . import fail_fast, final_outputs, outputs, scratch
from .execution import Execution, executing

Original = Callable[..., Any]


def patch(executors: ModuleType) -> None:
    """Wrap both executors."""
    base = executors.JobExecutor
    parallel = executors.MultithreadedJobExecutor
    patching.wrap(base, "execute")(_execute)
    patching.wrap(executors, "relocateOutputs")(final_outputs.relocate_outputs)
    patching.wrap(executors, "cleanIntermediate")(_clean_intermediate)
    patching.wrap(parallel, "run_jobs")(_run_jobs)
    patching.wrap(parallel, "run_job")(_run_job)
    patching.wrap(parallel, "wait_for_next_completion")(_wait_for_next_completion)
    executors.TaskQueue = _ScopedQueue  # type: ignore[attr-defined]


def _execute(
    original: Original,
    executor: Any,
    process: Any,
    job_order: Any,
    runtime: RuntimeContext,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if (outer := Execution.current()) is None:
        return original(executor, process, job_order, runtime, *args, **kwargs)
    run = outer.run
    run.check()
    if not run.info["leader"]:
        name = unquote(os.path.basename(urlsplit(process.tool.get("id", "")).path))
        run.describe(name or "run", resume=_how_to_resume(runtime))
    run.begin(cache=runtime.cachedir)
    made, runtime = _new_scratch(run, runtime), runtime.copy()
    execution = Execution(run, made)
    if run.settings.fail_fast:
        runtime.on_error = "stop"
    with contextlib.ExitStack() as stack:
        stack.callback(executing.reset, executing.set(execution))
        stack.callback(scratch.current.reset, scratch.current.set(made))
        stack.callback(made.leave_to_warden)
        stack.callback(execution.unlock_cache)
        try:
            result = original(executor, process, job_order, runtime, *args, **kwargs)
        except Exception as error:
            run.check()  # Whatever went wrong, the cancel is the reason.
            if run.decides_exit:
                run.note_failure(error)
            # Otherwise the warden clears it, and lists the outputs that cwltool has left.
            if not (execution.unfinished or (run.decides_exit and run.settings.keep_outputs)):
                made.clear()
            raise
        run.check()
        if not execution.unfinished:  # Or the warden is to list what they left.
            made.clear(outputs.paths_in(result[0]))
        return result


def _new_scratch(run: Run, runtime: RuntimeContext) -> scratch.Scratch:
    if not runtime.rm_tmpdir:
        return scratch.Scratch(run, "nothing", "nothing", runtime)
    if runtime.move_outputs == "leave":
        return scratch.Scratch(run, "all", "nothing", runtime)
    return scratch.Scratch(run, "all", "empty" if run.settings.keep_outputs else "all", runtime)


def _how_to_resume(runtime: RuntimeContext) -> str:
    if runtime.cachedir:
        return f"to resume, run it again with --cachedir {os.path.abspath(runtime.cachedir)}"
    return "another run will start from the beginning; one with --cachedir DIR can be resumed"


def _clean_intermediate(original: Original, directories: Iterable[str]) -> None:
    execution = Execution.current()
    unfinished = execution.unfinished if execution and execution.run.settings.keep_outputs else ()
    original(d for d in directories if not (d in unfinished or scratch.remove_intermediate(d)))


def _run_jobs(
    original: Original, executor: Any, process: Any, job_order: Any, logger: Any, runtime: Any
) -> None:
    execution = Execution.current()
    if execution:
        execution.eval_lock = runtime.workflow_eval_lock
    try:
        original(executor, process, job_order, logger, runtime)
    except BaseException:
        if execution:  # a service will use this executor again
            executor.pending_jobs.clear()
            executor.exceptions.clear()
            executor.allocated_ram = executor.allocated_cores = executor.allocated_cuda = 0
        raise


def _run_job(original: Original, executor: Any, job: Any, runtime: RuntimeContext) -> None:
    if execution := Execution.current():
        execution.run.check()
        if execution.run.settings.fail_fast and getattr(job, "output_callback", None):
            fail_fast.watch(execution, job, runtime)
    original(executor, job, runtime)


def _wait_for_next_completion(original: Original, executor: Any, *args: Any) -> None:
    execution = Execution.current()
    if execution:
        execution.run.check()
    original(executor, *args)
    if execution:
        execution.run.check()


class _ScopedQueue(TaskQueue):
    """The parallel executor's queue, whose tasks stay within the caller's run."""

    def add(self, task: Callable[[], None], *args: Any, **kwargs: Any) -> None:
        if execution := Execution.current():
            # The queue's threads do not see the caller's context variables.
            task = functools.partial(contextvars.copy_context().run, _run_task, execution, task)
        super().add(task, *args, **kwargs)

    def drain(self) -> None:
        """Called on the way out. After an exception, the stock executor would now deadlock:
        it still holds the evaluation lock, and joins threads that need that lock to finish.
        """
        execution = Execution.current()
        if execution and execution.eval_lock:
            with contextlib.suppress(RuntimeError):
                while True:
                    execution.eval_lock.release()
            if sys.exc_info()[0] and not execution.run.cancellation.cause:
                execution.abandon("the workflow has failed")
        super().drain()


def _run_task(execution: Execution, task: Callable[[], None]) -> None:
    try:
        execution.run.check()
        task()
    except Cancelled:  # the queue would log it as a crash; the main thread is the one to raise it
        with execution.eval_lock:
            execution.eval_lock.notify_all()
