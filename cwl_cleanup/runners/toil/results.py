"""In the leader: the results that a cancel must not cost, and the leader's own scratch."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from toil.common import Toil
from toil.jobStores import fileJobStore
from toil.lib import io

from ...client import context
from ...client.run import Run
from ...core.records import TornOutput
from ...resources.files import directories
from .. import delivery, patching
from ..cwltool import scratch

_KEEPS_STORE = ("onSuccess", "never")

_leading: ContextVar[Run | None] = ContextVar("cwl_cleanup results", default=None)


def patch(cwltoil: ModuleType) -> None:
    """Wrap the runner's `main`, the life of its job store, and the export of its outputs."""
    patching.wrap(cwltoil, "main")(_main)
    patching.wrap(Toil, "__enter__")(_enter)
    patching.wrap(Toil, "__exit__")(_exit)
    patching.wrap(cwltoil, "toilStageFiles")(_export)
    patching.wrap(io, "atomic_tmp_file")(_name_draft)
    delivery.patch_shutil(cwltoil)
    delivery.patch_shutil(fileJobStore)


def _main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
    run = context.current()
    if run is None:
        return original(*args, **kwargs)
    # The leader makes a step's directories only to check the inputs, and never removes them.
    unused = scratch.Scratch(run, temporary="empty", outputs="empty")
    leading, making = _leading.set(run), scratch.current.set(unused)
    try:
        return original(*args, **kwargs)
    finally:
        _leading.reset(leading)
        scratch.current.reset(making)
        unused.clear()


def _enter(original: Callable[..., Any], toil: Any) -> Any:
    entered = original(toil)
    run, config = _leading.get(), toil.config
    if run and config.cleanWorkDir != "never":
        # Toil removes these on its way out, which a killed leader never reaches.
        with contextlib.suppress(Exception):  # The directories may exist only on the workers.
            name = Toil.get_workflow_path_component(config.workflowID)
            for parent in {
                Toil.getToilWorkDir(config.workDir),
                Toil.get_toil_coordination_dir(config.workDir, config.coordination_dir),
            }:
                run.register(directories.shared(os.path.join(parent, name)))
    if run and config.clean in _KEEPS_STORE:
        store = config.jobStore
        resume = f"the finished steps' outputs are in the job store {store}; to resume, run the "
        run.describe(
            run.info["name"], resume=f"{resume}same command with --jobStore {store} --restart"
        )
    return entered


def _exit(original: Callable[..., Any], toil: Any, *args: Any) -> Any:
    run = _leading.get()
    cause = run.cancellation.cause if run and run.settings.keep_outputs else None
    if cause and cause.signal in (signal.SIGHUP, signal.SIGQUIT) and args[0]:
        # Stock dies of these at once, so that not even `--clean always` removes the job store.
        toil.config.clean = "never"
    if run and isinstance(args[1], Exception) and type(args[1]).__name__ != "FailedJobsException":
        run.note_failure(args[1])
    return original(toil, *args)


def _export(
    original: Callable[..., None], toil: Any, outputs: Any, outdir: str, *args: Any, **kwargs: Any
) -> None:
    run = context.current()
    if run is None:
        original(toil, outputs, outdir, *args, **kwargs)
        return
    # The warden can see whether a job store on disk has outlasted the leader, but not a remote one.
    store = toil.config.jobStore.removeprefix("file:")
    is_known = os.path.isabs(store) or toil.config.clean in _KEEPS_STORE

    def locate(source: str | None, target: str) -> TornOutput | None:
        if (output := delivery.output_of(target, outdir)) is None:
            return None
        tail = target.removeprefix(output)
        if source and source.endswith(tail) and not source.startswith(store + os.sep):
            return {"path": output, "source": source.removesuffix(tail), "whole": "source"}
        if is_known and (source is None or source.startswith(store + os.sep)):
            return {"path": output, "source": store, "whole": "source"}
        return {"path": output, "source": None, "whole": None}

    with delivery.delivering(run, locate):
        original(toil, outputs, outdir, *args, **kwargs)


def _name_draft(original: Callable[[Any], str], target: Any) -> str:
    """Toil exports by way of a draft of its own, and removes that only after an `Exception`."""
    draft = original(target)
    if (ours := delivery.current()) and draft != os.fspath(target):
        ours.note_draft(draft, os.fspath(target))
    return draft
