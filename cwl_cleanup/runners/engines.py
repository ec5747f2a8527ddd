"""In the runner: finds out which engine is about to hold a container."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import subprocess
import threading
import time
import weakref
from collections.abc import Mapping

from ..client.run import Run
from ..core.records import EngineIdentity, EngineRecord
from ..core.steps import StepSpec
from ..resources.containers import engine, identity
from ..system import system

_ANSWERS_WITHIN = 10.0
_ASK_AGAIN_AFTER = 60.0
_CONFIGURING = ("DOCKER_", "CONTAINER", "XDG_", "HOME")

_Answer = tuple[EngineIdentity | None, float]
"""What an engine said, and when."""

_asking = threading.Lock()
_known: weakref.WeakKeyDictionary[Run, dict[object, _Answer]] = weakref.WeakKeyDictionary()


def record_for(run: Run, program: str, env: Mapping[str, str]) -> EngineRecord:
    """The engine that the command reaches now. Any thread may call it.

    It blocks while the engine is asked, which is once in a run unless its configuration changes.
    """
    path = os.path.abspath(shutil.which(program, path=env.get("PATH")) or program)
    record = engine.new_record([path], env)
    if context := identity.current_context(env):
        record["context"] = context
    variables = frozenset(item for item in env.items() if item[0].startswith(_CONFIGURING))
    key = (path, context, variables, _changes(env))
    with _asking:
        known = _known.setdefault(run, {})
        holder, asked = known.get(key, (None, -math.inf))
        if not holder and time.monotonic() - asked > _ASK_AGAIN_AFTER:
            holder = _ask(run, path, env)
            known[key] = holder, time.monotonic()
    if holder:
        record["holder"] = holder
    return record


def _changes(env: Mapping[str, str]) -> tuple[int, ...]:
    """When each of the files that choose Podman's store or connection was last written."""
    home = env.get("XDG_CONFIG_HOME") or os.path.join(env.get("HOME", ""), ".config")
    names = ("storage.conf", "containers.conf", "podman-connections.json")
    paths = [os.path.join(home, "containers", name) for name in names]
    paths += (env.get(name, "") for name in ("CONTAINERS_STORAGE_CONF", "CONTAINERS_CONF"))
    times = []
    for path in paths:
        with contextlib.suppress(OSError):
            times.append(os.stat(path).st_mtime_ns)
    return tuple(times)


def _ask(run: Run, path: str, env: Mapping[str, str]) -> EngineIdentity | None:
    spec = StepSpec.internal(run.settings, "helper", f"{os.path.basename(path)} info")
    argv, nothing = [path, *identity.QUESTION], subprocess.DEVNULL
    with system.scratch_file() as answer:
        try:
            process = run.spawn(spec, argv, env=env, stdin=nothing, stdout=answer, stderr=nothing)
        except OSError:
            return None  # The step's own start fails next, with the runner's own message.
        try:
            process.wait(_ANSWERS_WITHIN)
        except subprocess.TimeoutExpired:
            process.kill()
        answer.seek(0)
        return identity.from_answer(answer.read().decode(errors="replace"))
