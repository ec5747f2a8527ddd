"""Bounded calls to a container engine's own command."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ...core.loop import Deadline
from ...core.validation import Json
from .. import endpoint_fingerprint as site

if TYPE_CHECKING:
    from ...system.reactor import Reactor, Result

Share = Callable[[Json, Deadline], Awaitable["Result | None"]]
"""Has the warden make one call for many keepers. None if it could not."""


class EngineError(Exception):
    pass


class Engine:
    def __init__(
        self,
        reactor: Reactor,
        argv: Sequence[str],
        env: Mapping[str, str] | None,
        recorded_site: str | None = None,
        share: Share | None = None,
    ) -> None:
        self.reactor = reactor
        self.argv = list(argv)
        self.env = env
        self.site = recorded_site or site.fingerprint(site.ENGINE_VARIABLES, env)
        self._share = share
        self._skips_stop_timeout = "podman" in os.path.basename(argv[0])

    async def call(self, words: Sequence[str], deadline: Deadline) -> Result:
        return await self.reactor.call([*self.argv, *words], deadline, self.env)

    async def call_shared(
        self, words: Sequence[str], operands: Sequence[str], deadline: Deadline
    ) -> Result:
        """May be merged with other steps' calls: starting the command is most of the cost."""
        call = {"argv": [*self.argv, *words], "operands": operands, "env": self.env}
        result = await self._share(call, deadline) if self._share else None
        return result or await self.call([*words, *operands], deadline)

    async def ask(self, words: Sequence[str], deadline: Deadline) -> list[str]:
        """The lines of an answer. A restarting engine is asked again until the deadline."""
        while (result := await self.call_shared(words, (), deadline)).status != 0:
            await self.reactor.pause(0.5, deadline)
            if self.reactor.passed(deadline):
                raise EngineError(f"`{self.argv[0]} {words[0]}` failed: {result.errors}")
        return result.output.splitlines()

    async def remove(self, names: Sequence[str], deadline: Deadline, volumes: bool) -> None:
        """Whether it worked is for a listing to say."""
        words = ["rm", "--force", *(["--volumes"] if volumes else [])]
        if self._skips_stop_timeout:
            result = await self.call_shared([*words, "--time=0"], names, deadline)
            if "unknown flag" not in result.errors:
                return
            self._skips_stop_timeout = False  # Podman 3
            await self.call_shared(["kill"], names, deadline)
        await self.call_shared(words, names, deadline)

    def require_recorded_site(self) -> None:
        site.require_same(self.site, site.ENGINE_VARIABLES, self.env)
