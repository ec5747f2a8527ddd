"""A submit command's output, kept in a file in case the leader dies before it has read the id.

The leader wraps the command. Its warden, or `reap`, reads the file. The lines `begun` and
`finished` are part of the released format.
"""

from __future__ import annotations

import contextlib
import re


def with_receipt(argv: list[str], path: str) -> list[str]:
    """The same submit command, but leaving a copy of its output in the file."""
    script = (
        'echo begun >"$0"; out=$("$@"); status=$?; printf "%s\\nfinished\\n" "$out" >>"$0"; '
        'printf "%s\\n" "$out"; exit $status'
    )
    return ["/bin/sh", "-c", script, path, *argv]


def was_cut_short(path: str) -> bool:
    """Whether the command began and never finished, so that there may be a job with no known id."""
    lines = _text(path).splitlines()
    return bool(lines) and lines[-1] != "finished"


def job_id(path: str) -> str | None:
    """The job id in what the command printed, if it got as far as that."""
    found = re.search(r"^(?:[^\d\n]*\bjob <?)?(\d+)\b", _text(path), re.I | re.M)
    return found[1] if found else None


def _text(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read()
    return ""
