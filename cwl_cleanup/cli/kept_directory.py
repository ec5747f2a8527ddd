"""In `prune`: whether a kept directory still holds only what its run put there.

Every function here blocks, and may hang with its file system.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping

from ..core.records import KeptOutput
from ..system.file_trees import own_status
from ..system.isolated import Progress
from ..system.linux.birth import birth_time


def why_it_stays(
    entry: KeptOutput, tree: Mapping[str, os.stat_result], run_started: float, progress: Progress
) -> str | None:
    """None if it may be deleted. `tree` has the status of the directory and of all in it."""
    path, proof = entry["path"], entry["proof"]
    if entry["in_cache"]:
        return "it is in the cache"
    if proof is None:
        return "it is not proved to be the run's own"
    if os.path.realpath(path) != path:
        return "its path now leads through a link"
    top = own_status(path)
    if top is None or top.st_ino != proof["inode"]:
        return "it is not the directory that the run made"
    # A file server's clock may be behind ours, but it dated the directory itself too.
    born = birth_time(path)
    began = min(run_started, born or run_started)
    # A user may move a result out of the top. What is moved in gets a new time of its own, so the
    # top's time is needed only where its age cannot show that its inode's number was not reused.
    is_same_top = born is not None and born <= proof["unchanged_since"]
    for inner, status in tree.items():
        progress(inner)
        is_directory = stat.S_ISDIR(status.st_mode)
        if status.st_ctime > proof["unchanged_since"] and not (inner == path and is_same_top):
            return "something in it has been changed, added or moved since the run"
        if is_directory and not os.access(inner, os.R_OK | os.X_OK):
            return f"{inner} cannot be looked into"
        # `reap` writes a dead run's proof long after the run, and the user may have been first.
        # A file with a second link is no sign of that, because the runners link their inputs.
        if (is_directory or status.st_nlink == 1) and (birth_time(inner) or began) < began:
            return f"{inner} is older than the run, so it was moved in"
    return None
