"""In the runner: gives one of its modules a `subprocess` whose processes start under keepers."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ..client import context
from ..client.popen import KeptPopen
from ..client.run import Run
from ..core.records import ContainerRecord
from ..core.steps import StepSpec
from ..resources import endpoint_fingerprint
from ..resources.containers import engine, labels
from ..system import system

Options = dict[str, Any]
"""The keyword arguments of `Popen`."""
Spawn = Callable[[Run, Any, Options], "subprocess.Popen[Any]"]

_STARTERS = ("Popen", "run", "call", "check_call", "check_output")


def spawn_helper(run: Run, argv: Any, options: Options) -> KeptPopen:
    """Start one of the runner's own commands, such as a probe or an image pull."""
    if options.get("stdin") is None:
        options["stdin"] = subprocess.DEVNULL
    return run.spawn(StepSpec.helper(run.settings), argv, **options)


def patch(module: ModuleType, spawn: Spawn = spawn_helper) -> None:
    """Within a run, the module's processes are started by `spawn`."""
    stand_in = _subprocess_using(spawn)
    for name, value in list(vars(module).items()):
        if value is subprocess:
            setattr(module, name, stand_in)
        elif name in _STARTERS and value is getattr(subprocess, name):
            setattr(module, name, getattr(stand_in, name))


def _subprocess_using(spawn: Spawn) -> ModuleType:
    def popen(args: Any, bufsize: int = -1, **options: Any) -> subprocess.Popen[Any]:
        options["bufsize"] = bufsize
        run = context.current()
        if run is None:
            return subprocess.Popen(args, **options)
        return spawn(run, args, options)

    stand_in = ModuleType("subprocess")
    names = vars(stand_in)
    names.update(vars(subprocess), Popen=popen)
    for name in _STARTERS[1:]:
        # The library's own functions, but looking up `Popen` and each other in our namespace.
        original = getattr(subprocess, name)
        if isinstance(original, FunctionType) and original.__globals__ is vars(subprocess):
            names[name] = FunctionType(original.__code__, names, name, original.__defaults__)
            names[name].__kwdefaults__ = original.__kwdefaults__
    return stand_in


def claim_container(
    run: Run, step: str, argv: list[str], env: Mapping[str, str], named: bool = True
) -> tuple[list[str], ContainerRecord]:
    """The `ENGINE run ...` command with our name and labels, and the record for its step."""
    keep = "--rm" not in argv
    marks = labels.for_step(run.info, system.user(), step, run.next_number(), keep)
    name = f"cwl-cleanup-{marks[labels.ID]}" if named else None
    record: ContainerRecord = {
        "engine": [os.path.abspath(shutil.which(argv[0], path=env.get("PATH")) or argv[0])],
        "site": endpoint_fingerprint.compute(engine.VARIABLES, env),
        "name": name,
        "label": marks[labels.ID],
        "keep": keep,
        "wrapped": False,
    }
    options = [f"--label={key}={value}" for key, value in marks.items()]
    return [*argv[:2], *([f"--name={name}"] if name else []), *options, *argv[2:]], record
