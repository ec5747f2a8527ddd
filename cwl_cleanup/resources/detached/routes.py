"""Which engines and schedulers a tool could have reached, for the warden and `reap`.

Only one that is plainly there may be asked. A Slurm client with no configuration would ask DNS,
and merely calling rootless Podman would set up its storage.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

from ...core.records import StepRecord
from ...system import system
from ...system.interface import Process
from ...system.isolated import Progress, ignore_progress, run_isolated
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from ..containers import identity
from .containers import Engine
from .interface import Service
from .jobs import GridEngine, Slurm

Route = tuple[tuple[str, str], ...]
"""The variables of a tool that decide what it reaches. They are never stored."""

_ENGINE = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST")
_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SBATCH_CLUSTERS")
_GRID_ENGINE = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT")
_SELECTING = (*_ENGINE, *_SLURM, *_GRID_ENGINE)
VARIABLES = (*_SELECTING, "PATH", "HOME", "XDG_RUNTIME_DIR")
_SLURM_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")


class Found(TypedDict):
    """`program` is the client's path. Without one, `env` has only the reason for not asking."""

    client: str
    program: str | None
    env: dict[str, str]


def checksums(env: Mapping[str, str]) -> dict[str, str]:
    """What a step's record holds in place of its route. For most tools it is empty."""
    return {
        name: endpoint_fingerprint.compute((name,), env) for name in _SELECTING if env.get(name)
    }


def of(env: Mapping[str, str], step: StepRecord) -> Route:
    """A home that was made for the step configures nothing, and would make each route differ."""
    own = step.get("own_directories", ())
    return tuple((name, env[name]) for name in VARIABLES if env.get(name) and env[name] not in own)


def exported(processes: Iterable[Process], step: StepRecord) -> list[Route]:
    """That of the step's newest process. A script may set its own variables, or load a module."""
    newest = max(processes, key=lambda process: process.start, default=None)
    surroundings = newest and system.surroundings(newest)
    return [of(surroundings[0], step)] if surroundings else []


def our_own() -> Route:
    """For when no tool's is known."""
    return tuple((name, os.environ[name]) for name in VARIABLES if os.environ.get(name))


def as_in_a_job(env: Mapping[str, str]) -> list[Mapping[str, str]]:
    """It, and what it may have been inside a job, where Slurm names its own configuration file."""
    paths = () if "SLURM_CONF" in env else {*_SLURM_FILES, *map(os.path.realpath, _SLURM_FILES)}
    return [env, *({**env, "SLURM_CONF": path} for path in paths)]


def recover(step: StepRecord, candidates: Sequence[Mapping[str, str]]) -> tuple[Route, list[str]]:
    """For `reap`: the step's route from these environments, and the variables that none has."""
    env = {name: value for name, value in candidates[0].items() if name not in _SELECTING}
    missing = []
    for name, checksum in step.get("variables", {}).items():
        values = (each[name] for each in candidates if checksums(each).get(name) == checksum)
        if value := next(values, None):
            env[name] = value
        else:
            missing.append(name)
    return of(env, step), missing


def leads_to(client: str, env: Mapping[str, str], step: StepRecord) -> bool:
    """Whether the run's teardown will ask what that client of the step reaches. It may block."""
    if checksums(env) != step.get("variables"):
        return False
    found = locate(dict(of(env, step)))
    return any(each["client"] == client and each["program"] for each in found)


async def services(
    reactor: Reactor, routes: Iterable[Route]
) -> tuple[list[Service], list[tuple[str, str, str]]]:
    """Each once. Then the kind, the client and the reason for each that cannot be asked."""

    def work(progress: Progress) -> list[Found]:
        found = (each for route in routes for each in locate(dict(route), progress))
        return list({json.dumps([each["client"], each["env"]]): each for each in found}.values())

    ours = {name: value for name, value in os.environ.items() if name not in _SELECTING}
    asked: list[Service] = []
    unasked = []
    for each in await run_isolated(reactor, work):
        make = _SERVICES[each["client"]]
        if each["program"]:
            asked.append(make(reactor, each["program"], {**ours, **each["env"]}))
        else:
            unasked.append((make.kind, each["client"], each["env"]["why"]))
    return asked, unasked


_SERVICES: dict[str, type[Engine | Slurm | GridEngine]] = {
    "docker": Engine,
    "sbatch": Slurm,
    "qsub": GridEngine,
}


def locate(env: Mapping[str, str], progress: Progress = ignore_progress) -> list[Found]:
    """The engines and schedulers that this environment reaches. It may block."""
    progress(env.get("HOME", "/"))
    return [*_engines(env), *schedulers(env)]


def _engines(env: Mapping[str, str]) -> Iterator[Found]:
    for address, is_podman in {_docker_address(env): False, _podman_address(env): True}.items():
        if address and not address.startswith("unix://"):
            yield _unasked("docker", "its engine is on another host")
        elif address and _is_listening(path := address.removeprefix("unix://")):
            # `docker` may be Podman, which only the second variable keeps from its own storage.
            where = dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{path}")
            if program := (is_podman and _which("podman", env)) or _which("docker", env):
                yield {"client": "docker", "program": program, "env": where}
            else:
                yield _unasked("docker", "its engine has no client here")


def schedulers(env: Mapping[str, str]) -> Iterator[Found]:
    """Those that are configured."""
    if (program := _which("squeue", env)) and _has_slurm(env, program):
        if _given(
            _SLURM[2:], env
        ):  # Each cluster has its own ids, and we could cancel the wrong job.
            yield _unasked("sbatch", "its jobs may be on any of several clusters")
        else:
            yield {"client": "sbatch", "program": program, "env": _given(_SLURM, env)}
    cell = os.path.join(env.get("SGE_ROOT", "/var/lib/gridengine"), env.get("SGE_CELL", "default"))
    if os.path.exists(f"{cell}/common/act_qmaster") and (program := _which("qstat", env)):
        yield {"client": "qsub", "program": program, "env": _given(_GRID_ENGINE, env)}


def _which(name: str, env: Mapping[str, str]) -> str | None:
    import shutil  # Here, because it would add 3 ms to the start of every warden.

    return shutil.which(name, path=env.get("PATH", os.defpath))


def _given(names: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in names if name in env}


def _unasked(client: str, why: str) -> Found:
    return {"client": client, "program": None, "env": {"why": why}}


def _docker_address(env: Mapping[str, str]) -> str | None:
    if "DOCKER_HOST" in env:
        return env["DOCKER_HOST"]
    home = env.get("DOCKER_CONFIG") or ("HOME" in env and os.path.join(env["HOME"], ".docker"))
    if home:
        context = env.get("DOCKER_CONTEXT") or identity.current_context({"DOCKER_CONFIG": home})
        for path in glob.glob(os.path.join(glob.escape(home), "contexts/meta/*/meta.json")):
            with contextlib.suppress(OSError, ValueError, LookupError), open(path, "rb") as file:
                if (described := json.load(file))["Name"] == context:
                    return str(described["Endpoints"]["docker"]["Host"])
    return "unix:///var/run/docker.sock"


def _podman_address(env: Mapping[str, str]) -> str | None:
    """Without a service, each of Podman's containers has its monitor in the step's own tree."""
    runtime = "/run" if system.user() == "0" else env.get("XDG_RUNTIME_DIR")
    return env.get("CONTAINER_HOST") or (runtime and f"unix://{runtime}/podman/podman.sock")


def _is_listening(path: str) -> bool:
    """A socket that is stale, or that this user may not use, was of no use to the tool either."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # Its queue is full.
    return True


def _has_slurm(env: Mapping[str, str], program: str) -> bool:
    beside = os.path.join(os.path.dirname(os.path.realpath(program)), "../etc/slurm.conf")
    files = [env["SLURM_CONF"]] if "SLURM_CONF" in env else [*_SLURM_FILES, beside]
    return "SLURM_CONF_SERVER" in env or any(map(os.path.exists, files))
