"""In the runner: gives one of its modules a `subprocess` whose processes start under keepers."""

from __future__ import annotations

import functools
import subprocess
import weakref
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ..client import context
from ..client.popen import StepPopen
from ..client.run import Run
from ..core.records import ContainerRecord
from ..core.steps import StepSpec
from ..core.verdict import unconfirmed_outcome
from ..resources.containers import labels
from ..system import system
from . import engines
from .module_proxy import ModuleProxy

Options = dict[str, Any]
"""The keyword arguments of `Popen`."""
Spawn = Callable[[Run, Any, Options], "subprocess.Popen[Any]"]

_STARTERS = ("Popen", "run", "call", "check_call", "check_output")

_warned: weakref.WeakSet[Run] = weakref.WeakSet()


def spawn_helper(run: Run, argv: Any, options: Options) -> StepPopen:
    """Start one of the runner's own commands, such as a probe or an image pull."""
    if options.get("stdin") is None:
        options["stdin"] = subprocess.DEVNULL
    return run.spawn(StepSpec.helper(run.settings), argv, **options)


def patch(module: ModuleType, spawn: Spawn = spawn_helper) -> None:
    """Within a run, the module's processes are started by `spawn`."""

    def popen(args: Any, bufsize: int = -1, **options: Any) -> subprocess.Popen[Any]:
        run = context.current()
        if run is None or is_bypassed(run):
            return subprocess.Popen(args, bufsize, **options)
        return spawn(run, args, {**options, "bufsize": bufsize})

    def choose(name: str, value: Any) -> Any:
        if name not in _STARTERS or context.current() is None:
            return value
        return popen if name == "Popen" else _calling(popen, value)

    def imported_by_name(name: str, value: Any) -> Callable[..., Any]:
        return functools.wraps(value)(lambda *args, **kwargs: choose(name, value)(*args, **kwargs))

    for name, value in list(vars(module).items()):
        if value is subprocess:
            setattr(module, name, ModuleProxy(subprocess, choose))
        elif name in _STARTERS and value is getattr(subprocess, name):
            setattr(module, name, imported_by_name(name, value))


def is_bypassed(run: Run) -> bool:
    """Whether the program has since replaced `subprocess.Popen`. That wins, and is reported."""
    if _is_stock_popen(subprocess.Popen):
        return False
    if run not in _warned:
        _warned.add(run)
        why = "subprocess.Popen has been replaced, so what the runner starts is not tracked"
        run.warn(why)
        doubt = unconfirmed_outcome("run", run.info["name"], run.info["host"], why)
        run.add_findings({"resources": [doubt], "spared": [], "kept": []})
    return True


def _is_stock_popen(value: object) -> bool:
    """`StepPopen` is built on whatever `Popen` was when we were loaded."""
    return value in StepPopen.__mro__


def _calling(popen: Callable[..., Any], function: Any) -> Any:
    """One of the library's own functions, such as `run`, but looking up our `Popen`.

    Anything else has been put there by the program, and is returned as it is.
    """
    names = {**vars(subprocess), "Popen": popen}

    def rebound(original: Any) -> Any:
        if not (isinstance(original, FunctionType) and original.__globals__ is vars(subprocess)):
            return original
        copy = FunctionType(original.__code__, names, original.__name__, original.__defaults__)
        copy.__kwdefaults__ = original.__kwdefaults__
        return copy

    names |= {name: rebound(names[name]) for name in _STARTERS[1:]}
    return rebound(function)


def claim_container(
    run: Run, step: str, argv: list[str], env: Mapping[str, str], named: bool = True
) -> tuple[list[str], ContainerRecord]:
    """The `ENGINE run ...` command with our name and labels, and the record for its step."""
    keep = "--rm" not in argv
    marks = labels.for_step(run.info, system.user(), step, run.next_number(), keep)
    name = f"cwl-cleanup-{marks[labels.ID]}" if named else None
    record: ContainerRecord = {
        **engines.record_for(run, argv[0], env),
        "name": name,
        "label": marks[labels.ID],
        "keep": keep,
        "wrapped": False,
    }
    options = [f"--label={key}={value}" for key, value in marks.items()]
    return [*argv[:2], *([f"--name={name}"] if name else []), *options, *argv[2:]], record
