"""In cwltool: moving or copying the final outputs to `--outdir`, so that a cancel tears none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...client import context
from ...system.deletion import Proof, delete
from .. import patching
from ..delivery import Delivery, Transfer, is_replaceable, merging

Relocate = Callable[[str, str], None]

_relocating: ContextVar[tuple[Delivery, Callable[[str], bool]] | None] = ContextVar(
    "cwl_cleanup relocation", default=None
)


def patch(process: ModuleType) -> None:
    """cwltool still decides each output's name. We only carry it there."""
    patching.wrap(process, "stage_files", "pathmapper", "stage_func")(_stage_files)


def relocate_outputs(
    original: Callable[..., Any],
    outputs: Any,
    destination: str,
    sources: Collection[str],
    action: str,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Wraps `relocateOutputs`. It moves only what is in the `sources`, and copies the rest."""
    run = context.current()
    if run is None:
        return original(outputs, destination, sources, action, *args, **kwargs)
    run.check()
    delivery, movable = Delivery(run), tuple(sources) if action == "move" else ()
    with contextlib.ExitStack() as stack:
        token = _relocating.set((delivery, lambda path: path.startswith(movable)))
        stack.callback(_relocating.reset, token)
        result = original(outputs, destination, sources, action, *args, **kwargs)
    delivery.finish()
    return result


def _stage_files(
    original: Callable[..., None], mapper: Any, stock: Relocate | None = None, *args: Any, **kw: Any
) -> None:
    relocating = _relocating.get()
    if relocating is None or stock is None:
        original(mapper, stock, *args, **kw)
        return
    delivery, may_move = relocating

    # cwltool makes a Directory literal first, and then fills it. Its files travel together.
    entries = (entry for _, entry in mapper.items() if entry.type == "Directory")
    literals = [os.path.realpath(e.target) for e in entries if e.resolved.startswith("_:")]
    new = [path for path in literals if not os.path.exists(path)]
    inside, waiting = tuple(path + os.sep for path in literals), list[Transfer]()

    def relocate(source: str, target: str) -> None:
        transfers = list(merging(source, target, may_move))
        if not all(is_replaceable(transfer.target) for transfer in transfers):
            stock(source, target)
        elif os.path.isfile(source) and os.path.realpath(target).startswith(inside):
            waiting.extend(transfers)
        else:
            delivery.deliver([*waiting, *transfers])
            waiting.clear()

    try:
        original(mapper, relocate, *args, **kw)
        delivery.deliver(waiting)
    except BaseException:
        delivery.remove_drafts()
        for path in sorted(new, reverse=True):
            delete(path, Proof.EMPTY)
        raise
