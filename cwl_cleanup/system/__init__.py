"""The operating system, for every process: back ends, the event loop's I/O, and sockets.

`system` is this machine's back end. `interface` documents what each back end provides.
"""

import os
import sys

from .interface import Platform

# The tests set this to run a fallback on a machine that would not need it.
FORCED = os.environ.get("_CWL_CLEANUP_FORCE", "").split(",")


def _choose() -> Platform:
    if sys.platform == "win32":
        from .windows.backend import Windows

        return Windows()
    if sys.platform == "linux" and "portable" not in FORCED:
        from .linux.backend import Linux

        return Linux(use_pidfd="no-pidfd" not in FORCED, use_newest_pid="no-loadavg" not in FORCED)
    from .portable import Portable

    return Portable()


system = _choose()
