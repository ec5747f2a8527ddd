"""In cwltool: has the engine remove the containers of a `dockerFile` build that fails."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...client.popen import StepPopen
from ...client.run import Run
from .. import spawning


def patch(docker: ModuleType) -> None:
    """The module's probes, pulls and builds start under keepers."""
    spawning.patch(docker, _spawn)


def _spawn(run: Run, argv: Any, options: spawning.Options) -> StepPopen:
    if isinstance(argv, list) and argv[1:2] == ["build"]:
        # Only the engine knows for certain which containers are this build's.
        argv = [*argv[:2], "--force-rm", *argv[2:]]
    return spawning.spawn_helper(run, argv, options)
