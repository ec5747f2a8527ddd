"""In the leader: the results that a cancel must not cost, and the leader's own scratch."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from cwltool.utils import visit_class
from schema_salad.ref_resolver import file_uri, uri_file_path
from toil.common import Toil
from toil.jobStores import fileJobStore

from ...client import context
from ...client.run import Run
from ...resources.files import directories
from ...system.deletion import Proof
from .. import patching
from ..cwltool import scratch
from ..delivery import Delivery, Transfer, is_replaceable
from ..module_proxy import ModuleProxy

_leading: ContextVar[Run | None] = ContextVar("cwl_cleanup results", default=None)
_file_by_file: ContextVar[Delivery | None] = ContextVar("cwl_cleanup delivery", default=None)


def patch(cwltoil: ModuleType) -> None:
    """Wrap the runner's `main`, the life of its job store, and the export of its outputs."""
    patching.wrap(cwltoil, "main")(_main)
    patching.wrap(Toil, "__enter__", "self")(_enter)
    patching.wrap(Toil, "__exit__", "self")(_exit)
    patching.wrap(cwltoil, "toilStageFiles", "toil", "cwljob", "outdir")(_export)
    for module in (cwltoil, fileJobStore):
        patching.require(module, "shutil")
        vars(module)["shutil"] = ModuleProxy(shutil, _choose)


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
    if run and config.clean in ("onSuccess", "never"):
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
    return original(toil, *args)


def _export(
    original: Callable[..., None], toil: Any, outputs: Any, outdir: str, *args: Any, **kwargs: Any
) -> None:
    run = _leading.get()
    if run is None or kwargs.get("destBucket") or any(args[:1]):
        original(toil, outputs, outdir, *args, **kwargs)
        return
    delivery, things = Delivery(run), list[Any]()
    visit_class(outputs, ("File", "Directory"), things.append)
    real = os.path.realpath(outdir)
    if things:
        os.makedirs(real, exist_ok=True)
    paths = (uri_file_path(t["location"]) for t in things if t["location"].startswith("file:"))
    is_there = any(os.path.realpath(path).startswith(real + os.sep) for path in paths)
    if is_there or toil.config.moveOutputs or not os.access(real, os.W_OK):
        # A draft of the whole would copy what is already in place, or hold the only copy.
        token = _file_by_file.set(delivery)
        try:
            original(toil, outputs, outdir, *args, **kwargs)
        finally:
            _file_by_file.reset(token)
    elif things:
        draft = delivery.draft_in(real)
        os.mkdir(draft)
        original(toil, outputs, draft, *args, **kwargs)
        delivery.deliver(list(_merging(draft, real)))
        run.delete(draft, Proof.OWN_DIRECTORY)
        for thing in things:
            if thing.get("path", "").startswith(draft + os.sep):
                thing["path"] = os.path.join(outdir, os.path.relpath(thing["path"], draft))
                thing["location"] = file_uri(thing["path"])
    delivery.finish()


def _merging(draft: str, directory: str) -> Iterator[Transfer]:
    """Toil adds to a directory that is there, and replaces any other file or link."""
    for name in os.listdir(draft):
        source, target = os.path.join(draft, name), os.path.join(directory, name)
        if os.path.isdir(source) and os.path.isdir(target):
            yield from _merging(source, os.path.realpath(target))
        else:
            yield Transfer(source, target, is_move=True)


def _choose(name: str, stock: Any) -> Any:
    delivery = _file_by_file.get()
    if delivery is None or name not in ("copyfile", "move"):
        return stock

    def whole(source: str, target: str) -> None:
        real = os.path.realpath(target)
        if os.path.realpath(source) == real or not is_replaceable(real):
            stock(source, target)
        elif name == "move":
            delivery.deliver([Transfer(source, real, is_move=True)])
        else:
            draft = delivery.draft_in(os.path.dirname(real))
            stock(source, draft)
            if os.path.exists(real):
                shutil.copymode(real, draft)
            os.rename(draft, real)

    return whole
