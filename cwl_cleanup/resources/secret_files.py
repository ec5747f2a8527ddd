"""Files that cwltool writes secrets into. The warden removes them, or `reap` does."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

from ..core.loop import Deadline
from ..core.records import ResourceRecord
from ..core.states import Resource
from .interface import Host, Phase, ResourceKind


class SecretFileRecord(ResourceRecord):
    """A path counts only while it leads to somewhere `within` the step's own directory."""

    paths: list[str]
    within: str


class SecretFileKind(ResourceKind[SecretFileRecord]):
    """They go even from a directory that is kept."""

    record_type = SecretFileRecord
    phase = Phase.SECRETS
    is_shown_by_ps = False

    def load(self, records: Mapping[str, SecretFileRecord], host: Host) -> Iterator[Resource]:
        return (_SecretFiles(key, record) for key, record in records.items())

    def describe(self, record: SecretFileRecord) -> str:
        return f"secret files in {record['within']}"


class _SecretFiles(Resource):
    """The secret files of one step."""

    last_resort = "removal"

    def __init__(self, key: str, record: SecretFileRecord) -> None:
        super().__init__("secret-file", f"in {record['within']}", [key])
        self._within = os.path.realpath(record["within"]) + os.sep
        self._paths = record["paths"]
        self.count = len(self._left())

    def _left(self) -> list[str]:
        def is_inside(path: str) -> bool:
            return (os.path.realpath(os.path.dirname(path)) + os.sep).startswith(self._within)

        return [path for path in self._paths if is_inside(path) and os.path.lexists(path)]

    async def terminate(self, deadline: Deadline) -> None:
        self.note("remove")
        for path in self._left():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    async def wait_gone(self, deadline: Deadline) -> bool:
        return not self._left()
