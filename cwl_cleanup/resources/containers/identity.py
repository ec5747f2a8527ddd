"""Which engine a client's command leads to.

The runner finds that out before it starts a container, and whichever process ends one compares it.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Mapping

from ...core.records import EngineIdentity, Flavour

QUESTION = ("info", "--format={{json .}}")
"""Docker and Podman both answer it, whatever the command is called."""


def from_answer(output: str) -> EngineIdentity | None:
    """The engine that answered `QUESTION`. None if only its client did."""
    try:
        info = json.loads(output)
        if "store" in info:
            return _identity("podman", info["host"]["hostname"], info["store"]["graphRoot"])
        if not info["ID"]:
            return None
        # Podman's service, which names this licence, makes up a new id for every answer.
        if info.get("ProductLicense") == "Apache-2.0":
            return _identity("podman-service", info["Name"], info["DockerRootDir"])
        # Before Docker 23 the id is kept in /etc, so two daemons on one host can share it.
        return _identity("docker", info["Name"], info["DockerRootDir"], info["ID"])
    except (ValueError, LookupError, TypeError):
        return None


def _identity(flavour: Flavour, *facts: str) -> EngineIdentity:
    return {"id": f"{zlib.crc32(ascii(facts).encode()):08x}", "flavour": flavour}


def is_podman(program: str, env: Mapping[str, str] | None) -> bool:
    """Whether the command is Podman's by its name, or is a link to Podman's."""
    import shutil  # Here, because it would add 3 ms to the start of every warden.

    path = shutil.which(program, path=(os.environ if env is None else env).get("PATH")) or program
    return any("podman" in os.path.basename(name) for name in (program, os.path.realpath(path)))


def context_file(env: Mapping[str, str]) -> str | None:
    """The file that selects Docker's context. None if a variable does, which overrides it."""
    if env.get("DOCKER_HOST") or env.get("DOCKER_CONTEXT"):
        return None
    home = env.get("HOME") or os.path.expanduser("~")
    return os.path.join(env.get("DOCKER_CONFIG") or os.path.join(home, ".docker"), "config.json")


def current_context(env: Mapping[str, str]) -> str | None:
    """The context that `context_file` selects now, if there is such a file to ask."""
    path = context_file(env)
    if path is None:
        return None
    with contextlib.suppress(OSError, ValueError, AttributeError), open(path, "rb") as file:
        return str(json.load(file).get("currentContext") or "default")
    return "default"


def may_have_switched(env: Mapping[str, str], since: float) -> bool:
    """Whether a client that started then may have had another context than it would have now."""
    path = context_file(env)
    try:
        # `docker login` writes the file too, so this needs a second context to switch to.
        return bool(
            path
            and os.stat(path).st_mtime >= since
            and os.listdir(os.path.join(os.path.dirname(path), "contexts", "meta"))
        )
    except OSError:
        return False
