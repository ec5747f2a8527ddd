"""The command line that starts the warden's code, from the runner or from a warden."""

import os
import sys

from . import system

MARK = "cwl-warden"
"""In its command line, so that an outer run can tell a nested run's warden."""

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The interpreter skips `site`, so it is told where this package is, and where psutil may be.
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import os; sys.path += sys.argv[2].split(os.pathsep); "
    "from cwl_cleanup.warden.main import main; main(*sys.argv[3:])"
)


def command(job: str, *arguments: str) -> list[str]:
    """The argv for one of the jobs in `warden/main.py`."""
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    path = os.pathsep.join(dict.fromkeys([os.path.dirname(_PACKAGE), *libraries]))
    return [*system.python(), "-c", _BOOT, MARK, path, job, *arguments]
