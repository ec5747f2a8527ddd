"""Bounded calls to a container engine's own command, from whichever process ends a container."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

from ...core.loop import Deadline
from ...core.messages import EngineCall
from ...system.interface import Result
from ...system.reactor import Reactor
from .. import endpoint_fingerprint

VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
"""They select the engine. Records store a checksum of their values, so this list cannot change."""

Share = Callable[[EngineCall, Deadline], Awaitable[Result | None]]
"""Has the warden make one call for many keepers. None if it could not."""


class EngineError(Exception):
    """The engine gave no answer in time."""


class ContainerEngine:
    """One engine, reached through the command and the environment that its client had."""

    def __init__(
        self,
        reactor: Reactor,
        argv: Sequence[str],
        env: Mapping[str, str] | None,
        recorded_endpoint: str | None = None,
        share: Share | None = None,
    ) -> None:
        self.reactor = reactor
        self.argv = list(argv)
        self.env = env
        self.endpoint = recorded_endpoint or endpoint_fingerprint.compute(VARIABLES, env)
        self._share = share
        self._skips_stop_timeout = "podman" in os.path.basename(argv[0])

    async def call(self, words: Sequence[str], deadline: Deadline) -> Result:
        """Raises OSError if the command cannot start, and TimeoutError at the deadline."""
        return await self.reactor.call([*self.argv, *words], deadline, self.env)

    async def call_shared(
        self, words: Sequence[str], operands: Sequence[str], deadline: Deadline
    ) -> Result:
        """May be merged with other steps' calls: starting the command is most of the cost."""
        env = None if self.env is None else dict(self.env)
        call: EngineCall = {"argv": [*self.argv, *words], "operands": list(operands), "env": env}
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

    def require_recorded_endpoint(self) -> None:
        """Raises LookupError if our environment leads to another engine than the run's did."""
        endpoint_fingerprint.require_same(self.endpoint, VARIABLES, self.env)
