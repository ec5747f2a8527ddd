"""All that we rely on in the runners: one list for each, and the check of those lists.

Every patch, import and read of a runner's needs an entry. `tests/runners/test_needs.py` fails
without one.
"""

from __future__ import annotations

from . import checks, cwltool, toil
from .entries import Need

PARTS = (*cwltool.PARTS, *toil.PARTS)
WORKER_PARTS = tuple(part for part in PARTS if part not in toil.LEADER_ONLY)


def describe(need: Need, problem: str) -> str:
    """Two sentences: what has moved in which release, and what the user can do."""
    package = need.module.partition(".")[0]
    what = "it" if need.kind == "since" else need
    supported = toil.SUPPORTED if package == "toil" else cwltool.SUPPORTED
    return (
        f"cannot protect {package} {checks.version(package)}: {what} {problem}. "
        f"Upgrade cwl-cleanup, or install {supported}"
    )
