"""A command that gets the report on stdin when all else is over. The warden or `reap` runs it.

A Toil worker registers one, so that the leader is told even if the worker dies.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping

from ..core import limits
from ..core.records import Argv, ResourceRecord
from ..core.states import Resource
from .commands import Command
from .interface import Phase, ResourceKind, TeardownContext


class EpilogueRecord(ResourceRecord):
    """The command, which must hold no secret."""

    argv: Argv


class EpilogueKind(ResourceKind[EpilogueRecord]):
    """It is run once: the job store that it writes to may be deleted before any later try."""

    record_type = EpilogueRecord
    phase = Phase.LAST
    is_shown_by_ps = False
    is_tried_once = True

    def load(
        self, records: Mapping[str, EpilogueRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        feed = json.dumps(context.draft_report()).encode()
        for key, record in records.items():
            # Our own working directory may be one that has just been removed.
            command = Command(
                context.reactor,
                "epilogue",
                record["argv"],
                limits.EPILOGUE_TAKES_UP_TO,
                directory=os.sep,
                feed=feed,
            )
            command.keys, command.count = [key], 0  # It ends nothing, so success is not reported.
            yield command

    def describe(self, record: EpilogueRecord) -> str:
        return f"epilogue {os.path.basename(record['argv'][0])}"
