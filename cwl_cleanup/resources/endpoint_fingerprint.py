"""Which engine or scheduler a command would talk to, without storing any environment value."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping

ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
SCHEDULER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SGE_CELL", "PBS_DEFAULT", "CONDOR_CONFIG")


def fingerprint(variables: tuple[str, ...], env: Mapping[str, str] | None) -> str:
    values = [(os.environ if env is None else env).get(name, "") for name in variables]
    return f"{zlib.crc32(ascii(values).encode()):08x}"


def require_same(site: str, variables: tuple[str, ...], env: Mapping[str, str] | None) -> None:
    """Another engine's "no such container" proves nothing."""
    if site != fingerprint(variables, env):
        raise LookupError(f"run `cwl-cleanup reap` with the run's own {', '.join(variables)}")
