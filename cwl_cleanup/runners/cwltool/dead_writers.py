"""In cwltool: ending a dead run's tool that may still write to a cache entry that is now ours."""

from __future__ import annotations

import contextlib
import os
import time

from ...client.run import Run
from ...core import limits
from ...core.errors import CleanupError
from ...system import system
from ...system.registry_access import open_registry, run_state

_LOOKS_EVERY = 0.01


def reap(run: Run, entry: str) -> None:
    """Block until no such tool is left. Call it with the entry's exclusive lock.

    If a runner, its warden and its keeper are all killed, a waiting run gets the lock at once. The
    kernel drops a process's locks before it shows that process as dead, so the warden could take
    the run for a live one and leave its tool running. No run that is well has a step in an entry
    without the lock, so we first wait for any such run to finish dying.
    """
    due = time.monotonic() + limits.PROCESSES_DIE_WITHIN
    while _seems_in_use(run, entry) and time.monotonic() < due:
        run.check()
        time.sleep(_LOOKS_EVERY)
    run.reap_colliding(cache=os.path.dirname(entry))


def _seems_in_use(run: Run, entry: str) -> bool:
    here, key = system.host_identity(), os.path.basename(entry)
    # The warden reports a registry or a record that cannot be read.
    with contextlib.suppress(CleanupError):
        for other, folder in open_registry(lambda problem: None).runs():
            if other["id"] != run.info["id"] and run_state(other, here) == "live":
                steps = (k["step"] for k in folder.keepers().values() if not k["findings"])
                paths = (step["directory"] or "" for step in steps if step)
                if any(path.endswith(key) and os.path.realpath(path) == entry for path in paths):
                    return True
    return False
