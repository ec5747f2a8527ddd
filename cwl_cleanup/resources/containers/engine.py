"""Bounded calls to a container engine's own command, from whichever process ends a container."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ...core.loop import Deadline
from ...core.messages import EngineCall
from ...core.records import EngineRecord
from ...system.interface import Result
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from . import identity

VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
"""They select the engine. Records store a checksum of their values, so this list cannot change."""

Share = Callable[[EngineCall, Deadline], Awaitable[Result | None]]
"""Has the warden make one call for many keepers. None if it could not."""

IDENTIFIES_WITHIN = 5.0

_NO_SUCH_THING = re.compile("no such|not found|does not exist", re.IGNORECASE)


class EngineError(Exception):
    """The engine gave no answer in time."""


def new_record(argv: Sequence[str], env: Mapping[str, str] | None) -> EngineRecord:
    """The engine that this command reaches in this environment, by default our own."""
    words = [re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", word) for word in argv]  # No passwords.
    return {"engine": words, "site": endpoint_fingerprint.compute(VARIABLES, env)}


def environment_for(
    record: EngineRecord, candidates: Sequence[Mapping[str, str] | None]
) -> Mapping[str, str] | None:
    """The first of these environments that leads to the recorded engine, or else the first."""
    sites = ((endpoint_fingerprint.compute(VARIABLES, env), env) for env in candidates)
    return next((env for site, env in sites if site == record["site"]), candidates[0])


class ContainerEngine:
    """One engine, reached through the command and the environment that its client had."""

    def __init__(
        self,
        reactor: Reactor,
        record: EngineRecord,
        env: Mapping[str, str] | None,
        share: Share | None = None,
        argv: Sequence[str] = (),
    ) -> None:
        """`argv` is the whole command, where the record has it without its password."""
        self.reactor = reactor
        self.record = record
        self.argv = list(argv or record["engine"])
        self.env = self._given_env = env
        present = os.environ if env is None else env
        if "context" in record and identity.context_file(present):
            self.env = {**present, "DOCKER_CONTEXT": record["context"]}
        self._share = share
        self._lacks_time_option = False

    @property
    def is_podman(self) -> bool:
        """Whether the command is Podman's, as far as we know. It may be called `docker`."""
        holder = self.record.get("holder")
        return holder["flavour"] == "podman" if holder else self._is_called_podman

    @functools.cached_property
    def _is_called_podman(self) -> bool:
        return identity.is_podman(self.argv[0], self.env)

    async def call(self, words: Sequence[str], deadline: Deadline, feed: bytes = b"") -> Result:
        """Raises OSError if the command cannot start, and TimeoutError at the deadline."""
        return await self.reactor.call([*self.argv, *words], deadline, self.env, feed=feed)

    async def call_shared(
        self, words: Sequence[str], operands: Sequence[str], deadline: Deadline
    ) -> Result:
        """May be merged with other steps' calls: starting the command is most of the cost."""
        env = None if self.env is None else dict(self.env)
        call: EngineCall = {"argv": [*self.argv, *words], "operands": list(operands), "env": env}
        result = await self._share(call, deadline) if self._share else None
        return result or await self.call([*words, *operands], deadline)

    async def ask(
        self,
        words: Sequence[str],
        deadline: Deadline,
        is_answer: Callable[[Result], object] = lambda result: result.status == 0,
    ) -> list[str]:
        """The lines of an answer. A restarting engine is asked again until the deadline."""
        while not is_answer(result := await self.call_shared(words, (), deadline)):
            await self.wait_for_restart(f"`{self.argv[0]} {words[0]}` failed", result, deadline)
        return result.output.splitlines()

    async def wait_for_restart(self, problem: str, result: Result, deadline: Deadline) -> None:
        """After a call that failed: pause before the next, or raise if there is no point in one."""
        self.require_recorded_endpoint()
        await self.reactor.pause(0.5, deadline)
        if self.reactor.passed(deadline):
            raise EngineError(f"{problem}: {result.errors}")

    async def inspect(self, kind: str, ids: Sequence[str], deadline: Deadline) -> list[Any]:
        """The descriptions of those containers, networks or pods that still exist."""

        def is_answer(result: Result) -> object:
            # It fails if one of them has gone meanwhile, but still describes the others. With the
            # engine down it describes none, which must not be taken for all having gone.
            errors = result.errors.replace("no such file", "")
            return result.status == 0 or _NO_SUCH_THING.search(errors)

        lines = await self.ask([kind, "inspect", *ids], deadline, is_answer) if ids else []
        found = json.loads("".join(lines) or "[]") or ()
        return [found] if isinstance(found, dict) else list(found)  # Podman 4 does so for one pod.

    async def kill(self, names: Sequence[str], deadline: Deadline) -> None:
        """Stop them at once, and keep them. Whether it worked is for a listing to say."""
        result = await self.call_shared(["kill"], names, deadline)
        if "paused" in result.errors:
            await self.call_shared(["unpause"], names, deadline)

    async def remove(self, names: Sequence[str], deadline: Deadline, volumes: bool) -> None:
        """`volumes` means the anonymous ones. Whether it worked is for a listing to say."""
        words = ["rm", "--force", *(["--volumes"] if volumes else [])]
        if self.is_podman and not self._lacks_time_option:
            result = await self.call_shared([*words, "--time=0"], names, deadline)
            if "unknown flag" not in result.errors:
                return
            self._lacks_time_option = True  # Podman 3
        holder = self.record.get("holder")
        if not holder or holder["flavour"] != "docker":
            await self.kill(names, deadline)  # Podman's `rm` would wait out its stop timeout.
        await self.call_shared(words, names, deadline)

    async def record_as_holder(self, deadline: Deadline) -> None:
        """Put the engine that answers now into the record, which the caller must then save.

        It is asked once, and briefly. If it does not say, the endpoint fingerprint has to do.
        """
        self.record.pop("may_be_elsewhere", None)
        with contextlib.suppress(OSError):
            patience = self.reactor.after(IDENTIFIES_WITHIN, deadline)
            answer = await self.call_shared(identity.QUESTION, (), patience)
            if holder := identity.from_answer(answer.output):
                self.record["holder"] = holder

    async def require_holder(self, deadline: Deadline) -> None:
        """Raises LookupError unless this is the recorded engine. Another's listing is no proof."""
        holder = self.record.get("holder")
        if self.record.get("may_be_elsewhere"):
            raise LookupError(
                "the Docker context may have changed since its client started; "
                "run `cwl-cleanup reap` in the context that the client had"
            )
        if holder is None:
            self.require_recorded_endpoint()
            return
        lines = await self.ask(
            identity.QUESTION, deadline, lambda result: identity.from_answer(result.output)
        )
        answering = identity.from_answer("".join(lines))
        if not answering or answering["id"] != holder["id"]:
            raise LookupError(
                f"`{self.argv[0]}` now reaches another engine than the one that held it; "
                "run `cwl-cleanup reap` with the run's own variables and configuration"
            )

    def require_recorded_endpoint(self) -> None:
        """Raises LookupError if our environment leads to another engine than the run's did."""
        endpoint_fingerprint.require_same(self.record["site"], VARIABLES, self._given_env)
