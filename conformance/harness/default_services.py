"""Keeps a cancel away from the machine's own Docker, Podman, Slurm and Grid Engine.

A cancel asks those that its tools could have reached, and cwltool gives a tool none of the
variables that lead to a testbed. So where the machine has one, its client gets a guard on PATH.
"""

import os
import shutil
from pathlib import Path

_SOCKETS = ("/var/run/docker.sock", "/run/podman/podman.sock")
_IS_DEFAULT_ENGINE = " || ".join(f'[ "$DOCKER_HOST" = unix://{path} ]' for path in _SOCKETS)
_SLURM_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_CLIENTS = {
    "docker": (_SOCKETS, _IS_DEFAULT_ENGINE),
    "podman": (_SOCKETS[1:], _IS_DEFAULT_ENGINE),
    "squeue": (_SLURM_FILES, '[ -z "$SLURM_CONF" ]'),
    "qstat": (("/var/lib/gridengine/default/common/act_qmaster",), '[ -z "$SGE_ROOT" ]'),
}
_VARIABLES = ("DOCKER_", "CONTAINER_", "SLURM_", "SGE_")


def hide(env: dict[str, str], directory: Path) -> dict[str, str]:
    """The environment without the caller's ways to them. A guard answers with an empty listing."""
    env = {name: value for name, value in env.items() if not name.startswith(_VARIABLES)}
    for name, (signs, is_default) in _CLIENTS.items():
        if any(map(os.path.exists, signs)) and (real := shutil.which(name, path=env["PATH"])):
            directory.mkdir(exist_ok=True)
            (directory / name).write_text(f'#!/bin/sh\n{is_default} && exit\nexec {real} "$@"\n')
            (directory / name).chmod(0o755)
    if directory.exists():
        env["PATH"] = os.pathsep.join([str(directory), env["PATH"]])
    return env
