"""Files that cwltool writes secrets into. The warden removes them, or `reap` does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from ...core.records import ResourceRecord
from ...core.states import Resource
from ...system.deletion import Proof
from ...system.isolated import Progress
from ..interface import Phase, ResourceKind, TeardownContext
from .removal import Removal, Swept, remove


class SecretFileRecord(ResourceRecord):
    """A path counts only while it leads to somewhere `within` the step's own directory."""

    paths: list[str]
    within: str


def existing(record: SecretFileRecord) -> Iterator[str]:
    """Those of its paths that count, and are there. It blocks."""
    within = os.path.realpath(record["within"]) + os.sep
    for path in record["paths"]:
        parent = os.path.realpath(os.path.dirname(path)) + os.sep
        if parent.startswith(within) and os.path.lexists(path):
            yield path


class SecretFileKind(ResourceKind[SecretFileRecord]):
    """They go even from a directory that is kept."""

    record_type = SecretFileRecord
    phase = Phase.SECRETS
    is_shown_by_ps = False

    def load(
        self, records: Mapping[str, SecretFileRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        return (_SecretFiles(key, record, context) for key, record in records.items())

    def describe(self, record: SecretFileRecord) -> str:
        return f"secret files in {record['within']}"


class _SecretFiles(Removal):
    """The secret files of one step."""

    def __init__(self, key: str, record: SecretFileRecord, context: TeardownContext) -> None:
        super().__init__("secret-file", f"in {record['within']}", [key], context)
        self._record = record

    def _sweep(self, swept: Swept, progress: Progress) -> None:
        progress(self._record["within"])
        for path in existing(self._record):
            remove(path, Proof.OWN_FILE, swept, progress)
