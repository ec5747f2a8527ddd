"""Runs a CommandLineTool's process under a keeper, and never lets a stopped one pass as done."""

from __future__ import annotations

import contextlib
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

from ...client.popen import KeptPopen
from ...client.scope import Scope
from ...core.validation import Json
from ...resources.directories import scratch
from ...system import system
from .. import patching as seams
from .. import spawning
from . import hint, memory, outputs
from .execution import Execution

if TYPE_CHECKING:
    from cwltool.context import RuntimeContext

_starting: ContextVar[ToolStep | None] = ContextVar("cwl_cleanup step", default=None)


def patch(job: ModuleType) -> None:
    base = seams.require(job, "JobBase")
    seams.require(job, "subprocess")
    seams.wrap(base, "_setup", "self", "runtimeContext")(_setup)
    seams.wrap(base, "_execute", "self", "runtime", "env", "runtimeContext")(_execute)
    spawning.patch(job, _spawn)


def _setup(original: Callable[..., None], job: Any, runtime: RuntimeContext) -> None:
    original(job, runtime)
    execution, secrets = Execution.current(), runtime.secret_store
    if execution and secrets and secrets.secrets and job.generatemapper:
        # They are about to be written, and cwltool deletes them only after a step that it finishes.
        inside = job.builder.outdir + "/"
        paths = [
            os.path.join(job.outdir, file.target.removeprefix(inside))
            for _, file in job.generatemapper.items()
            if file.type.startswith("Create") and secrets.has_secret(file.resolved)
        ]
        if paths:
            record = {"kind": "secret-file", "paths": paths, "within": job.outdir}
            job._cwl_cleanup_secrets = execution.scope._register(record)


def _execute(
    original: Callable[..., None],
    job: Any,
    runtime: list[str],
    env: MutableMapping[str, str],
    context: RuntimeContext,
    monitor_function: Any = None,
) -> None:
    execution = Execution.current()
    if execution is None or not (runtime or job.command_line):
        original(job, runtime, env, context, monitor_function)
        return
    step = ToolStep(execution, job, context, runtime, env, monitor_function)
    if getattr(job, "docker_exec", None) and not context.user_space_docker_cmd:
        runtime = spawning.claim_container(
            execution.scope, step.handle, runtime, env, not job.mpi_procs
        )
        # Toil's shell in front of the tool is PID 1. If it is bash, a notice would end it at once.
        wrapped = any("_toil_resource_monitor" in str(word) for word in job.command_line)
        step.handle.record["container"]["wrapped"] = wrapped
    report, limit = job.output_callback, job.timelimit

    def report_unless_cancelled(outputs: Any, status: str) -> None:
        execution.scope._checkpoint()  # this callback is what marks the cache entry a success
        if report:
            report(outputs, status)

    job.output_callback, job.timelimit = report_unless_cancelled, None
    token = _starting.set(step)
    try:
        original(job, runtime, env, context, step.monitor)
    finally:
        _starting.reset(token)
        job.output_callback, job.timelimit = report, limit
        step.close()
    if key := getattr(job, "_cwl_cleanup_secrets", None):
        execution.scope._release(key)


def _spawn(scope: Scope, argv: Any, options: Json) -> subprocess.Popen[Any]:
    step = _starting.get()
    if step is None or step.process:
        return spawning.spawn_helper(scope, argv, options)
    return step.spawn(argv, options)


class ToolStep:
    def __init__(
        self,
        execution: Execution,
        job: Any,
        context: RuntimeContext,
        runtime: list[str],
        env: Mapping[str, str],
        monitor: Any,
    ) -> None:
        self.process: KeptPopen | None = None
        self._execution = execution
        self._job = job
        self._env = env
        self._script_key: str | None = None
        self._stock_monitor = monitor
        self._time_limit: int | None = job.timelimit
        self._overtime: str | None = None
        self._files: list[Any] = []
        scope = execution.scope
        settings, teardown = hint.for_job(job, scope, bool(runtime), context.secret_store)
        argv = [str(word) for word in (runtime + job.command_line)[:1]]
        self.handle = scope._new_step(argv, job.name, using=settings)
        self.handle.record |= {"directory": os.path.abspath(job.outdir), "teardown": teardown}
        if job.mpi_procs:
            self.handle.record["launcher"] = os.path.basename(context.mpi_config.runner)[:15]

    def spawn(self, argv: list[str], options: Json) -> KeptPopen:
        job, execution = self._job, self._execution
        streams = {"stdin": job.stdin, "stdout": job.stdout, "stderr": job.stderr}
        self._files = [
            options[name]
            for name, path in streams.items()
            if path and getattr(options[name], "mode", "") in ("rb", "wb")
        ]
        if execution.abandoned:
            raise WorkflowException(f"not started: {execution.abandoned}")
        launch = {"outputs": outputs.describe(job)}
        if options.get("env") is None:  # a job script, whose directory holds the tool's secrets too
            launch["tool_env"] = dict(self._env)
            self._script_key = execution.scope._register(scratch(options["cwd"], exact=True))
        self.process = execution.scope._popen(self.handle, argv, options, **launch)
        execution.running.add(self.process)
        if execution.abandoned:  # it came while we were starting
            self.process.stop(execution.abandoned)
        return self.process

    def monitor(self, process: KeptPopen) -> None:
        self._withdraw_from_stock_cleanup()
        timer = threading.Timer(self._time_limit, self._time_is_up) if self._time_limit else None
        if timer:
            timer.daemon = True
            timer.start()
        try:
            memory.watch(self._execution.scope, self._job.name, process, self._stock_monitor)
            process.wait()
        finally:
            if timer:
                timer.cancel()
        # Raised, because no exit code could say it: `successCodes` may hold any.
        if reason := self._overtime or self.handle.stopped:
            raise WorkflowException(f"the step did not finish: {reason}")

    def _time_is_up(self) -> None:
        # The limit is on the tool. What it left behind has `linger` and `grace`.
        if self.process and self.handle.process and system.find(self.handle.process):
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
        if self.process:
            self._withdraw_from_stock_cleanup()
            self._execution.running.discard(self.process)
            if self._execution.abandoned and self.handle.stopped:
                self._execution.unfinished.add(self._job.outdir)
            if not self._execution.scope._cause:
                self.process.stop("the runner was interrupted")
        if self._script_key:
            self._execution.scope._release(self._script_key)
        for file in self._files:
            file.close()
