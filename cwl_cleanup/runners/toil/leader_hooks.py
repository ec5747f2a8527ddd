"""In the leader: attaches a `Leader` to the batch system of `toil-cwl-runner`, and no other."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from toil.common import Toil
from toil.lib import misc

from ...client import context, signal_handling
from ...client.run import Run
from ...core import limits
from .. import patching
from . import mailbox
from .batch_systems import grid

_leading: ContextVar[Run | None] = ContextVar("cwl_cleanup leader", default=None)


def patch(cwltoil: ModuleType) -> None:
    """Wrap the runner's `main`, and the places where Toil sets up its handlers and batch system."""
    grid.patch(misc)
    patching.wrap(cwltoil, "main")(_main)
    patching.wrap(Toil, "__enter__")(_enter)
    patching.wrap(Toil, "createBatchSystem")(_create_batch_system)


def _main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
    token = _leading.set(context.current())
    try:
        return original(*args, **kwargs)
    finally:
        _leading.reset(token)


def _enter(original: Callable[..., Any], toil: Any) -> Any:
    if (run := _leading.get()) and toil.options.jobStore:
        run.begin(job_store=mailbox.absolute(toil.options.jobStore))
    entered = original(toil)
    if signal_handling.active:
        signal_handling.active.reclaim(signal.SIGTERM)
    if run:
        run.describe(os.path.basename(str(toil.options.cwltool)), toil.config.jobStore)
        if run.settings.fail_fast:
            toil.config.stop_on_first_failure = True
    return entered


def _create_batch_system(original: Callable[..., Any], config: Any) -> Any:
    run = _leading.get()
    if run is None:
        return original(config)
    from .leader import Leader

    if signal_handling.active:
        signal_handling.active.unwinds_within = limits.TOIL_UNWINDS_WITHIN
    batch = original(config)
    try:
        Leader(run, batch, config)
    except BaseException:
        batch.shutdown()  # its threads would keep the process alive
        raise
    return batch
