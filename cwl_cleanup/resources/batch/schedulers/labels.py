"""The label that the leader gives each job, and by which the warden and `reap` know that job."""

from __future__ import annotations

import re

_PREFIX = "cwl-cleanup:"
_LABEL = re.compile(rf"{_PREFIX}[\w-]+\.\d+\.\d+")


def new(run: str, issue_number: int, attempt: int) -> str:
    """Each attempt to submit has its own, since one that seemed to fail may have made a job."""
    return f"{_PREFIX}{run}.{issue_number}.{attempt}"


def found_in(field: str | None) -> list[str]:
    """Wherever they are in it, since a site may add to what we wrote."""
    return _LABEL.findall(field or "")


def removed_from(field: str) -> str:
    """What another job may be given of that field, and not be taken for this one."""
    return _LABEL.sub("", field)


def issue_number(label: str, run: str) -> int | None:
    """None unless this is a label of that run."""
    found = re.fullmatch(rf"{_PREFIX}{re.escape(run)}\.(\d+)\.\d+", label)
    return int(found[1]) if found else None
