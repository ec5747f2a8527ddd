"""What an engine says of its `exec` sessions, for whichever process ends a step."""

from __future__ import annotations

import binascii
import json
import os
from collections.abc import Sequence
from typing import TypedDict

from ...core import limits
from ...core.records import ExecClient
from ...system.interface import Result
from .engine import ContainerEngine


class _Command(TypedDict):
    entrypoint: str
    arguments: list[str] | None


class Session(TypedDict):
    """The engine's description of one `exec`."""

    ID: str
    Running: bool
    ContainerID: str
    Pid: int
    ProcessConfig: _Command


async def running(engine: ContainerEngine, ids: list[str]) -> list[Session]:
    """Those that are running. The client has no command for this, but it passes requests on."""
    deadline, found = engine.reactor.after(limits.ENGINE_CONFIRMS_WITHIN), []
    for session in ids:
        request = f"GET /exec/{session}/json HTTP/1.0\r\n\r\n".encode()
        while True:
            result = await engine.call(["system", "dial-stdio"], deadline, request)
            if _status(result) in ("200", "404"):
                break
            await engine.wait_for_restart("the engine did not describe it", result, deadline)
        if _status(result) == "200":
            found.append(json.loads(result.output.partition("\r\n\r\n")[2]))
    return [session for session in found if session["Running"]]


def client_record(born: float, operands: Sequence[str]) -> ExecClient:
    """What `was_typed` needs to know of a client."""
    tails = (operands[-count:] for count in range(1, len(operands) + 1))
    return {"born": born, "tails": list(map(_checksum, tails))}


def was_typed(session: Session, client: ExecClient, operands: Sequence[str]) -> bool:
    """Whether the client's command line ends with the session's command.

    Only a process that saw the client alive has its `operands`. A successor has the checksums.
    """
    command = session["ProcessConfig"]
    words = [command["entrypoint"], *(command["arguments"] or ())]
    if operands:
        return list(operands[-len(words) :]) == words
    return client["tails"][len(words) - 1 : len(words)] == [_checksum(words)]


def _checksum(words: Sequence[str]) -> int:
    return binascii.crc_hqx(os.fsencode("\0".join(words)), 0)


def _status(result: Result) -> str:
    return "".join(result.output.split(maxsplit=2)[1:2])
