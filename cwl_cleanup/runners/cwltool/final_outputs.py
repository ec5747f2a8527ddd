"""In cwltool: tells the delivery which of the final outputs is on its way to `--outdir`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...client import context
from .. import delivery, patching

Relocate = Callable[[str, str], None]

_relocating: ContextVar[tuple[str, tuple[str, ...]] | None] = ContextVar(
    "cwl_cleanup relocation", default=None
)
"""The `--outdir`, and the directories from which cwltool moves rather than copies."""


def patch(process: ModuleType) -> None:
    """cwltool still decides everything, in its own code."""
    patching.wrap(process, "stage_files")(_stage_files)
    delivery.patch_shutil(process)


def relocate_outputs(
    original: Callable[..., Any],
    outputs: Any,
    destination: str,
    sources: Collection[str],
    action: str,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Wraps `relocateOutputs`, whose checksums are no part of the delivery."""
    token = _relocating.set((destination, tuple(sources) if action == "move" else ()))
    try:
        return original(outputs, destination, sources, action, *args, **kwargs)
    finally:
        _relocating.reset(token)


def _stage_files(
    original: Callable[..., None], mapper: Any, stock: Relocate | None = None, *args: Any, **kw: Any
) -> None:
    run, relocating = context.current(), _relocating.get()
    if run is None or relocating is None or stock is None:
        original(mapper, stock, *args, **kw)
        return
    outdir, movable = relocating

    def relocate(source: str, target: str) -> None:
        if literal := delivery.output_of(target, outdir):  # Its parts come one by one.
            ours.fill({"path": literal, "source": None, "whole": None})
            stock(source, target)
            return
        ours.fill(None)
        if os.path.isdir(source):
            real = os.path.realpath(source)
            is_merge = real.startswith(movable) and os.path.isdir(target)
            ours.fill({"path": target, "source": real, "whole": None if is_merge else "source"})
        stock(source, target)
        ours.fill(None)

    run.check()
    with delivery.delivering(run) as ours:
        original(mapper, relocate, *args, **kw)
