"""In `report` and `log`: the one word for how a run ended."""

from __future__ import annotations

from ..core.records import CauseRecord

STYLES = {
    "succeeded": "bold green",
    "failed": "bold red",
    "cancelled": "bold yellow",
    "died": "bold red",
    "lost": "bold red",
    "ended": "bold",
}


def word(cause: CauseRecord, status: int | None) -> str:
    """One of the keys of `STYLES`."""
    if cause["kind"] == "lost":
        return "lost"
    if cause["kind"] in ("runner-died", "warden-died"):
        return "died"
    if cause["kind"] not in ("finished", "exception", "fail-fast"):
        return "cancelled"
    if status == 0:
        return "succeeded"
    # Without its status, a failed step does not tell how the run went: it may have been retried.
    return "failed" if status or cause["kind"] != "finished" else "ended"
