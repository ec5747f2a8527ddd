"""A command that ends something that we cannot see. Whichever process does the teardown runs it."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..core.loop import Deadline
from ..core.states import Resource
from ..system.reactor import Reactor


class Command(Resource):
    """Its exit status is the only proof there is. `terminate` runs it."""

    last_resort = "command"

    def __init__(
        self,
        reactor: Reactor,
        kind: str,
        argv: list[str],
        timeout: float,
        env: Mapping[str, str] | None = None,
        directory: str | None = None,
        feed: bytes = b"",
    ) -> None:
        super().__init__(kind, os.path.basename(argv[0]))
        self.confirm_within = timeout
        self.stderr = ""
        """What it said if it failed. That could hold a secret, so it is never stored."""
        self._reactor = reactor
        self._argv = argv
        self._feed = feed
        self._env = env
        self._directory = directory
        self._succeeded = False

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
            self.detail, self.stderr = f"exit status {result.status}", result.errors

    async def wait_gone(self, deadline: Deadline) -> bool:
        return self._succeeded
