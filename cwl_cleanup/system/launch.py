"""The command line of our own processes."""

import os
import sys

from . import system

MARK = "cwl-warden"

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The interpreter skips `site`, so it is told where this package is, and where psutil may be.
_BOOT = (
    "import os, sys; sys.path += sys.argv[2].split(os.pathsep); "
    "from cwl_cleanup.keeper.main import main; main(*sys.argv[3:])"
)


def command(job: str, *arguments: str) -> list[str]:
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    path = os.pathsep.join(dict.fromkeys([os.path.dirname(_PACKAGE), *libraries]))
    return [*system.python(), "-c", _BOOT, MARK, path, job, *arguments]
