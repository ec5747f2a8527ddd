"""Which engine or scheduler a command would talk to, without storing any environment value.

The runner records the fingerprint, and whichever process ends the resource compares it.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping


def compute(variables: tuple[str, ...], env: Mapping[str, str] | None = None) -> str:
    """A checksum of the variables' values, in order; by default in this process's environment."""
    values = [(os.environ if env is None else env).get(name, "") for name in variables]
    return f"{zlib.crc32(ascii(values).encode()):08x}"


def require_same(
    recorded: str, variables: tuple[str, ...], env: Mapping[str, str] | None = None
) -> None:
    """Raises LookupError if they differ: another engine's "no such container" proves nothing."""
    if recorded != compute(variables, env):
        raise LookupError(f"run `cwl-cleanup reap` with the run's own {', '.join(variables)}")
