"""Gives a runner's module a `subprocess` whose processes start under keepers."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ..client import context
from ..client.connection import StepHandle
from ..client.scope import Scope
from ..core.validation import Json
from ..resources import endpoint_fingerprint as site
from ..resources.containers import labels
from ..system import system

Spawn = Callable[[Scope, Any, Json], "subprocess.Popen[Any]"]

_STARTERS = ("Popen", "run", "call", "check_call", "check_output")


def spawn_helper(scope: Scope, argv: Any, options: Json) -> subprocess.Popen[Any]:
    if options.get("stdin") is None:
        options["stdin"] = subprocess.DEVNULL
    return scope._popen(scope._new_step(argv, role="helper"), argv, options)


def patch(module: ModuleType, spawn: Spawn = spawn_helper) -> None:
    stand_in = _subprocess_using(spawn)
    for name, value in list(vars(module).items()):
        if value is subprocess:
            setattr(module, name, stand_in)
        elif name in _STARTERS and value is getattr(subprocess, name):
            setattr(module, name, getattr(stand_in, name))


def _subprocess_using(spawn: Spawn) -> ModuleType:
    def popen(args: Any, bufsize: int = -1, **options: Any) -> subprocess.Popen[Any]:
        options["bufsize"] = bufsize
        scope = context.current()
        if scope is None:
            return subprocess.Popen(args, **options)
        return spawn(scope, args, options)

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
    scope: Scope, step: StepHandle, argv: list[str], env: Mapping[str, str], named: bool = True
) -> list[str]:
    """Name and label the container of an `ENGINE run ...` command, and record it."""
    keep = "--rm" not in argv
    marks = labels.for_step(scope._run, system.user(), step.record["name"], step.id, keep)
    name = f"cwl-cleanup-{marks[labels.ID]}" if named else None
    step.record["container"] = {
        "engine": [os.path.abspath(shutil.which(argv[0], path=env.get("PATH")) or argv[0])],
        "site": site.fingerprint(site.ENGINE_VARIABLES, env),
        "name": name,
        "label": marks[labels.ID],
        "keep": keep,
        "wrapped": False,
    }
    options = [f"--label={key}={value}" for key, value in marks.items()]
    return [*argv[:2], *([f"--name={name}"] if name else []), *options, *argv[2:]]
