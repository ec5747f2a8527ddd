"""Attaches a `Leader` to whichever batch system `toil-cwl-runner` makes, and to no other."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from toil.common import Toil
from toil.lib import misc

from ...client import context, guard
from ...client.scope import Scope
from .. import patching as seams
from . import launches

# Toil joins its threads and may delete a job store on its way out.
_UNWINDS_WITHIN = 10.0

_leading: ContextVar[Scope | None] = ContextVar("cwl_cleanup leader", default=None)


def patch(cwltoil: ModuleType) -> None:
    launches.patch(misc)
    seams.wrap(cwltoil, "main")(_main)
    seams.wrap(Toil, "__enter__", "self")(_enter)
    seams.wrap(Toil, "createBatchSystem", "config")(_create_batch_system)


def _main(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
    token = _leading.set(context.current())
    try:
        return original(*args, **kwargs)
    finally:
        _leading.reset(token)


def _enter(original: Callable[..., Any], toil: Any) -> Any:
    entered = original(toil)
    if guard.active:
        guard.active.reclaim(signal.SIGTERM)
    if scope := _leading.get():
        scope._describe(job_store=toil.config.jobStore)
        scope._suggest_name(os.path.basename(str(toil.options.cwltool)))
        toil.config.stop_on_first_failure = (
            toil.config.stop_on_first_failure or scope._settings.fail_fast
        )
    return entered


def _create_batch_system(original: Callable[..., Any], config: Any) -> Any:
    scope = _leading.get()
    if scope is None:
        return original(config)
    from .leader import Leader

    if guard.active:
        guard.active.unwinds_within = _UNWINDS_WITHIN
    batch = original(config)
    try:
        Leader(scope, batch, config)
    except BaseException:
        batch.shutdown()  # its threads would keep the process alive
        raise
    return batch
