"""In cwltool: runs a tool's process under a keeper, and never lets a stopped one pass as done."""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, MutableMapping
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cwltool.errors import WorkflowException
from cwltool.loghandler import _logger
from cwltool.utils import processes_to_kill

from ...client.log import warn
from ...client.popen import StepPopen
from ...client.run import Run, open_runs
from ...core.text import printable
from ...system import system, threads
from .. import patching, spawning
from . import cache, hint, in_place, memory, outputs, scratch, secrets
from .execution import Execution

if TYPE_CHECKING:
    from cwltool.context import RuntimeContext

_starting: ContextVar[ToolStep | None] = ContextVar("cwl_cleanup step", default=None)
_has_warned = threading.Lock()


def patch(job: ModuleType) -> None:
    """Wrap the methods that set up and run a CommandLineTool's job."""
    base = job.JobBase
    patching.wrap(base, "_setup")(secrets.register)
    patching.wrap(base, "_execute")(_execute)
    spawning.patch(job, _spawn)


def _execute(
    original: Callable[..., None],
    job: Any,
    runtime: list[str],
    env: MutableMapping[str, str],
    context: RuntimeContext,
    monitor_function: Any = None,
) -> None:
    execution = Execution.current()
    if execution is None:
        _warn_if_outside(job.name)
    if (
        execution is None
        or spawning.is_bypassed(execution.run)
        or not (runtime or job.command_line)
    ):
        original(job, runtime, env, context, monitor_function)
        return
    step = ToolStep(execution, job, context, runtime, env, monitor_function)
    if getattr(job, "docker_exec", None) and not context.user_space_docker_cmd:
        runtime, container = spawning.claim_container(
            execution.run, job.name, runtime, env, not job.mpi_procs
        )
        # Toil's shell in front of the tool is PID 1. If it is bash, TERM would end it at once.
        container["wrapped"] = any("_toil_resource_monitor" in str(w) for w in job.command_line)
        # Ctrl-C must not reach an engine's client, which would leave a half-made container.
        step.spec = step.spec._replace(container=container, shares_terminal=False)
    report, limit = job.output_callback, job.timelimit

    def report_unless_cancelled(outputs: Any, status: str) -> None:
        execution.run.check()  # This callback is what marks the cache entry a success.
        secrets.remove(execution.run, job, outputs)
        step.judge(status == "success")
        doubt = status == "success" and step.process and step.process.step.doubt
        if doubt:
            text = f"step {job.name}: {doubt}, so its outputs may be incomplete"
            if step.entry:
                step.entry.leave_out()
                text += "; it is not cached"
            execution.run.warn(printable(text))
        if report:
            report(outputs, status)
        step.has_succeeded = status == "success" and not doubt
        if step.entry and not doubt and step.is_over():
            step.entry.finish(step.has_succeeded)

    job.output_callback, job.timelimit = report_unless_cancelled, None
    token, in_step = _starting.set(step), scratch.before_spawn.set(True)
    try:
        original(job, runtime, env, context, step.monitor)
    finally:
        _starting.reset(token)
        scratch.before_spawn.reset(in_step)
        job.output_callback, job.timelimit = report, limit
        step.close()


def _warn_if_outside(step: str) -> None:
    if open_runs() and _has_warned.acquire(blocking=False):
        warn(
            f"step {printable(step)} is starting outside any scope, so it is not protected. A new "
            "thread does not inherit its scope: use `await scope.run(function)`, "
            "`asyncio.to_thread` or `contextvars.copy_context().run`, or open the Scope there"
        )


def _spawn(run: Run, argv: Any, options: spawning.Options) -> subprocess.Popen[Any]:
    step = _starting.get()
    if step is None or step.process:
        return spawning.spawn_helper(run, argv, options)
    return step.spawn(argv, options)


class ToolStep:
    """One call of cwltool's `_execute`, on whichever thread makes that call."""

    def __init__(
        self,
        execution: Execution,
        job: Any,
        context: RuntimeContext,
        runtime: list[str],
        env: Mapping[str, str],
        monitor: Any,
    ) -> None:
        self.process: StepPopen | None = None
        self.entry: cache.StepEntry | None = None
        self.has_succeeded = False
        self._cachedir = context.cachedir
        self._execution = execution
        self._job = job
        self._env = env
        self._stock_monitor = monitor
        self._time_limit: int | None = job.timelimit
        self._overtime: str | None = None
        self._undo = contextlib.ExitStack()
        self._files: list[Any] = []
        spec = hint.step_spec(job, execution.run, bool(runtime), context.secret_store)
        # A program that calls a job itself, or gives a `tmpdir`, may be using its own directories.
        made = [job.outdir] if context.tmpdir else [job.outdir, job.tmpdir]
        self.spec = spec._replace(
            name=job.name,
            shares_terminal=True,
            directory=os.path.abspath(job.outdir),
            own_directories=made if execution.scratch and not runtime else (),
            # The kernel keeps 15 characters of a process's name.
            launcher=os.path.basename(context.mpi_config.runner)[:15] if job.mpi_procs else None,
            while_starting=execution.scratch.remove_empty if execution.scratch else None,
        )

    def spawn(self, argv: list[str], options: spawning.Options) -> StepPopen:
        """Takes the place of cwltool's `Popen`."""
        job, execution = self._job, self._execution
        scratch.before_spawn.set(False)
        streams = {"stdin": job.stdin, "stdout": job.stdout, "stderr": job.stderr}
        self._files = [
            options[name]
            for name, path in streams.items()
            if path and getattr(options[name], "mode", "") in ("rb", "wb")
        ]
        if execution.abandoned:
            raise WorkflowException(f"not started: {execution.abandoned}")
        files = outputs.describe(job)
        spec = self.spec._replace(outputs=files, locks=self._hold_cache(files["in_place"]))
        if options.get("env") is None:  # It is a job script.
            spec = spec._replace(tool_env=dict(self._env))
        if execution.scratch:
            execution.scratch.before_step(job.name, job.outdir)
        try:
            self.process = execution.run.spawn(spec, argv, **options)
        except (OSError, ValueError):  # It did not start, so it has left nothing unfinished.
            if execution.scratch:
                execution.scratch.note_for_outer_run(job.name, job.outdir, finished=True)
            raise
        if execution.scratch:
            execution.scratch.note_step(job.name, job.outdir)
        execution.running.add(self.process)
        # Another thread may have abandoned the execution after our check, and before we were
        # listed as running. It then did not stop us.
        if execution.abandoned:
            self.process.stop(execution.abandoned)
        return self.process

    def _hold_cache(self, updated: list[str]) -> list[int]:
        """The locks of the entries that the step writes to: its own, and those that it updates."""
        job, locks = self._job, []
        if entry := cache.StepEntry.of(self._execution, job.outdir):
            self.entry = entry
            self._undo.callback(entry.close)
            locks.append(entry.lock)
        if updated and self._cachedir:
            update = in_place.Update(self._execution, job.name, self._cachedir, job.outdir)
            self._undo.callback(lambda: update.end(self.has_succeeded, self.is_over()))
            locks += update.begin(updated)
        return locks

    def is_over(self) -> bool:
        """Whether the step never started, or a keeper has seen it end."""
        return self.process is None or self.process.step.status is not None

    def monitor(self, process: StepPopen) -> None:
        """Blocks until the step is over. Raises WorkflowException if it was abandoned."""
        self._withdraw_from_stock_cleanup()
        timer = threading.Timer(self._time_limit, self._time_is_up) if self._time_limit else None
        if timer:
            timer.daemon = True
            threads.start(timer)
        try:
            memory.watch(self._execution.run, self._job.name, process, self._stock_monitor)
            process.wait()
        finally:
            if timer:
                timer.cancel()
        if self._was_abandoned():
            # Stock would have let it finish, so nothing half-made may replace an earlier result.
            # Its directory is kept instead.
            raise WorkflowException(f"the step did not finish: {process.step.stopped}")
        if reason := self._overtime or process.step.stopped:
            self._fail(process, reason)

    def _was_abandoned(self) -> bool:
        stopped = self.process and self.process.step.stopped
        return bool(stopped and stopped == self._execution.abandoned)

    def _fail(self, process: StepPopen, reason: str) -> None:
        """cwltool goes on to collect the outputs, and finds this exit code among the failures."""
        job = self._job
        _logger.error("[job %s] the step did not finish: %s", job.name, reason)
        job.successCodes, job.permanentFailCodes = [], [process.returncode]

        def is_true(line: logging.LogRecord) -> bool:
            return not line.getMessage().startswith(f"[job {job.name}] was terminated by signal")

        if process.step.status is None:  # Its keeper died, so the exit code is only a stand-in.
            _logger.addFilter(is_true)
            self._undo.callback(_logger.removeFilter, is_true)

    def judge(self, has_succeeded: bool) -> None:
        """`successCodes`, a missing output or a time limit can make the keeper's verdict wrong."""
        if self.process is None:
            return
        step, run = self.process.step, self._execution.run
        if self._overtime:
            run.judge(step, "failed", self._overtime)
        elif has_succeeded and step.status != 0:
            run.judge(step, "succeeded", None)
        elif not (has_succeeded or step.stopped) and step.status == 0:
            run.judge(step, "failed", "the runner did not accept its exit status or its outputs")

    def _time_is_up(self) -> None:
        # The limit is on the tool. What it left behind has `linger` and `grace`.
        if self.process and system.process(self.process.pid):
            self._overtime = f"it exceeded its time limit of {self._time_limit} seconds"
            self.process.stop(self._overtime)
            _logger.warning(
                "[job %s] exceeded time limit of %d seconds; ending it",
                self._job.name,
                self._time_limit,
            )

    def _withdraw_from_stock_cleanup(self) -> None:
        """It would wait ten seconds for each, and under Toil crash on a container."""
        with contextlib.suppress(ValueError):
            processes_to_kill.remove(self.process)  # type: ignore[arg-type]

    def close(self) -> None:
        """Call this however `_execute` ends."""
        if self.process:
            self._withdraw_from_stock_cleanup()
            self._execution.running.discard(self.process)
            outdir, was_stopped = self._job.outdir, self._overtime or self.process.step.stopped
            # Toil stores nothing of a job that fails, so the warden has to take the outputs away.
            if self._was_abandoned() or (was_stopped and scratch.way_out_of_job(outdir)):
                self._execution.unfinished.add(outdir)
            if self._execution.scratch and self.process.step.ended.is_set() and not was_stopped:
                self._execution.scratch.note_for_outer_run(self._job.name, outdir, finished=True)
            if not self._execution.run.cancellation.cause:
                self.process.stop("the runner was interrupted")
        for file in self._files:
            file.close()
        self._undo.close()
