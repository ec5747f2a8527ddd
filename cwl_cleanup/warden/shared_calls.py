"""In the warden: merges the keepers' engine calls.

Twenty `docker rm` commands cost far more than one command for twenty containers.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable

from ..core import limits
from ..core.messages import Call, Called
from ..system.reactor import Reactor

_GATHER_FOR = 0.02

Batch = list[tuple[Call, Callable[[Called], object]]]


class SharedCalls:
    """Gathers like calls for a moment, makes one, and gives each caller the whole result."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._waiting: dict[str, Batch] = {}

    def add(self, call: Call, answer: Callable[[Called], object], alone: bool) -> None:
        """Returns at once. If its step is `alone`, there is no other call to wait for."""
        key = json.dumps([call["argv"], call["env"]])
        if key not in self._waiting:
            self._waiting[key] = []
            self._reactor.start(self._serve(key, 0 if alone else _GATHER_FOR))
        self._waiting[key].append((call, answer))

    async def _serve(self, key: str, gather_for: float) -> None:
        await self._reactor.pause(gather_for)
        if self._waiting[key][0][0]["operands"]:
            await self._run(self._waiting.pop(key))  # other containers need not wait for these
            return
        # Whoever asks during a call waits for the next: a listing must be newer than the question.
        while batch := self._waiting[key]:
            self._waiting[key] = []
            await self._run(batch)
        del self._waiting[key]

    async def _run(self, batch: Batch) -> None:
        first, result = batch[0][0], None
        argv = [*first["argv"], *(operand for call, _ in batch for operand in call["operands"])]
        with contextlib.suppress(OSError):  # then each keeper tries for itself, within its deadline
            result = await self._reactor.call(
                argv, self._reactor.after(limits.ENGINE_CONFIRMS_WITHIN), first["env"]
            )
        for call, answer in batch:
            answer({"type": "called", "id": call["id"], "result": result})
