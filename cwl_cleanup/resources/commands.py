"""A command that ends something we cannot see. Its exit status is the only proof there is."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..core.loop import Deadline
from ..core.states import Resource

if TYPE_CHECKING:
    from ..system.reactor import Reactor


class Command(Resource):
    last_resort = "command"
    complaint = ""

    def __init__(
        self, reactor: Reactor, kind: str, argv: list[str], timeout: float, feed: bytes = b""
    ) -> None:
        super().__init__(kind, os.path.basename(argv[0]))
        self.confirm_within = timeout
        self._reactor = reactor
        self._argv = argv
        self._feed = feed
        self._env: Mapping[str, str] | None = None
        self._directory: str | None = None
        self._succeeded = False

    def within(self, env: Mapping[str, str] | None, directory: str | None) -> Command:
        self._env, self._directory = env, directory
        return self

    async def terminate(self, deadline: Deadline) -> None:
        self.note("run")
        try:
            result = await self._reactor.call(
                self._argv, deadline, self._env, self._directory, self._feed, keep_output=False
            )
        except TimeoutError:
            self.detail = f"killed at its time limit of {self.confirm_within:g} s"
            return
        self._succeeded = result.status == 0
        if not self._succeeded:
            self.detail = f"exit status {result.status}"  # its stderr could hold a secret
            self.complaint = result.errors

    async def wait_gone(self, deadline: Deadline) -> bool:
        return self._succeeded
