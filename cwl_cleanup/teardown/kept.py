"""Measuring the outputs that a run keeps, for its report. The warden does this, or `reap` does."""

from __future__ import annotations

import contextlib
import time

from ..core import limits
from ..core.records import KeptOutput
from ..core.report import Findings
from ..system import system
from ..system.file_trees import Trees, holds_anything
from ..system.isolated import Progress, run_isolated
from ..system.reactor import Reactor


async def measure(reactor: Reactor, findings: Findings) -> None:
    """Give this host's kept outputs their sizes, and drop those that are empty or gone."""
    here = (system.host_identity()["host"], None)
    entries = [k for k in findings.kept if k["bytes"] is None and k["host"] in here]

    def work(progress: Progress) -> list[KeptOutput]:
        trees, until, measured = (
            Trees(progress),
            time.monotonic() + limits.MEASURING_TAKES_UP_TO,
            [],
        )
        for entry in entries:
            progress(entry["path"])
            if not holds_anything(entry["path"]):
                continue
            if size := trees.measure(entry["path"], until):
                entry["bytes"] = size.bytes
                # `prune` compares this with the file system's times, and a file server's clock
                # may be ahead of ours or behind it.
                if proof := entry["proof"]:
                    proof["unchanged_since"] = size.changed
            measured.append(entry)
        return measured

    if entries:
        with contextlib.suppress(OSError):  # Then they are listed without a size.
            measured = await run_isolated(reactor, work)
            findings.replace_kept([entry["path"] for entry in entries], measured)
