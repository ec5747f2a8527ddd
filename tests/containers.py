"""Short ways to say what the container tests do."""

import re
import shutil

import pytest
from support import RUN, stand_in, tool

from conformance.engines.containers import IMAGE

STUBBORN = "trap '' TERM; echo ready >&2; sleep 1000"
IN_IMAGE = {"DockerRequirement": {"dockerPull": IMAGE}}

podman_only = pytest.mark.parametrize("engine", ["podman"], indirect=True)
docker_only = pytest.mark.parametrize("engine", ["docker"], indirect=True)


def bystander(engine, trial, image=IMAGE, network="none"):
    argv = [engine.name, "run", "--detach", f"--net={network}", f"--env=TRIAL={trial.name}"]
    return engine.call(*argv, image, "sleep", "1000").stdout.strip()


def cwltool(engine, trial, script, *flags, ours=(), env=None, **fields):
    document = tool(trial, script, requirements=IN_IMAGE, **fields)
    return trial.start([*RUN, *ours, "cwltool", *engine.flags("cwltool"), *flags, document], env)


def states(engine, trial):
    return {c["Id"]: c["State"]["Status"] for c in engine.containers(trial)}


def is_all_clear(said):
    """Other tests' containers appear on the shared engine, and a cancel may name them."""
    return bool(re.search("; nothing (is left running|else is left)$", said, re.M))


def faulty(trial, fault):
    """A stand-in in front of the real client: the shared engine cannot be broken on demand."""
    script = f'{fault}\nexec -a docker {shutil.which("docker")} "$@"'
    return stand_in(trial, "docker", script, "/bin/bash")


def hangable(trial):
    """It hangs while `mark.hung` exists."""
    return faulty(trial, f"[ -e {trial.mark}.hung ] && exec sleep 1000")
