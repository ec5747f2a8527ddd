"""The labels that prove a container ours, and tell `reap` whether its run still lives.

The runner puts them on. docs/internals/formats.md lists them.
"""

from __future__ import annotations

import contextlib
import zlib

from ...core.records import RunInfo, RunOwner

RUN, STEP, USER, HOST, OWNER, ID, KEEP = (
    f"cwl-cleanup.{name}" for name in ("run", "step", "user", "host", "owner", "id", "keep")
)


def machine() -> str:
    """Tells apart two machines that share a host name and an engine."""
    with contextlib.suppress(OSError), open("/etc/machine-id", "rb") as file:
        return f"{zlib.crc32(file.read()):08x}"
    return ""


def for_step(run: RunInfo, user: str, step: str, number: int, keep: bool) -> dict[str, str]:
    """The labels of a new container. `number` must be unique within the run."""
    owner = ["1", machine(), run["boot"], run["namespace"], *map(str, run["owner"])]
    return {
        RUN: run["id"],
        STEP: step,
        USER: user,
        HOST: run["host"],
        OWNER: "/".join(owner),
        ID: f"{run['id']}-{number}",
        KEEP: str(int(keep)),
    }


def owner_of(labels: dict[str, str]) -> tuple[str, RunOwner] | None:
    """The machine and the runner that made the container; None if we cannot read the label."""
    fields = labels.get(OWNER, "").split("/")
    if len(fields) != 6 or fields[0] != "1" or not (fields[4] + fields[5]).isdecimal():
        return None
    return fields[1], {
        "host": labels.get(HOST, ""),
        "boot": fields[2],
        "namespace": fields[3],
        "owner": [int(fields[4] or 0), int(fields[5] or 0)],
    }
