"""Messages between runner, warden and keeper: a length, then JSON, with descriptors attached.

All three run the same installed code, so the protocol has no version. It is checked all the same:
a message that makes no sense ends the conversation, which starts a teardown.
"""

from __future__ import annotations

import json
import os
import socket
from collections import deque
from collections.abc import Sequence

from ..core.report import CAUSE
from ..core.validation import Json, Malformed, check, parse
from . import system

_HEADER = 4
_LARGEST = 256 << 20

SHAPES: dict[str, Json] = {
    # To the warden. From `start` to `wants-terminal`, they go on to a keeper.
    "hello": {"run": dict, "timeout": (float, None), "signals": [str]},
    "start": {"id": int, "step": dict, "launch": dict, "heritage": dict, "handles": (dict, None)},
    "stop": {"id": int, "reason": str, "grace": (float, None)},
    "signal": {"id": int, "name": str},
    "wants-terminal": {"id": int, "name": str},
    "describe": {"run": dict},
    "register": {"key": str, "resource": dict},
    "release": {"key": str},
    "end": {"id": int, "keys": [str], "grace": float},
    "cancel": {"cause": CAUSE, "grace": (float, None)},
    "close": {"cause": CAUSE, "at": (float, None), "findings": dict, "acknowledgements": list},
    # To the runner. The first four start at a keeper.
    "started": {"id": int, "pid": int, "process": (list, None), "keeper": list},
    "refused": {"id": int, "errno": (int, None), "text": str, "filename": (str, None)},
    "ended": {"id": int, "status": (int, None), "stopped": (str, None), "findings": dict},
    "warning": {"text": str},
    "ready": {"folder": (str, None)},
    "cancelled": {"cause": CAUSE, "grace": (float, None)},
    "answer": {"id": int, "resources": list},
    "closed": {"report": dict},
    # From a keeper to the warden.
    "changed": {"step": dict},
    "signalled": {"name": str},
    "unrecorded": {"text": str},
    "call": {"id": int, "argv": [str], "operands": [str], "env": (dict, None)},
    # From the warden to a keeper.
    "job-control": {"name": str},
    "called": {"id": int, "result": (list, None)},
}


def to_wire(text: str | bytes | os.PathLike[str]) -> str:
    """The exact bytes of an argument, whatever encodings the two ends use."""
    return os.fsencode(text).decode("latin-1")


def from_wire(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def encode(message: Json) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode()
    return len(body).to_bytes(_HEADER, "big") + body


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Json]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= _HEADER:
            end = _HEADER + int.from_bytes(self._buffer[:_HEADER], "big")
            if end > _LARGEST:
                raise Malformed(f"a message of {end} bytes")
            if len(self._buffer) < end:
                break
            message = parse(bytes(self._buffer[_HEADER:end]), {"type": str})
            del self._buffer[:end]
            if message["type"] not in SHAPES:
                raise Malformed(f"a message of unknown type {message['type']!r}")
            check(message, SHAPES[message["type"]])
            messages.append(message)
        return messages


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._decoder = Decoder()
        self._files: deque[int] = deque()
        self._unsent = bytearray()

    def send(self, message: Json, files: Sequence[int] = ()) -> bool:
        """False if the other end is gone."""
        try:
            if files:
                system.send_files(self.socket, encode(message), files)
            else:
                self.socket.sendall(encode(message))
        except ConnectionError:
            return False
        return True

    def post(self, message: Json | None = None) -> bool:
        """`send` for a socket that must not block. False while some is still to be sent."""
        if message:
            self._unsent += encode(message)
        try:
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            return False
        except OSError:
            self._unsent.clear()
        return True

    def receive(self) -> list[Json] | None:
        """The messages that one read completes; None once the other end is gone."""
        try:
            data, files = system.receive_files(self.socket, 1 << 16)
            self._files += files
            return self._decoder.feed(data) if data else None
        except (ConnectionError, Malformed):
            return None

    def take_stdio(self, start: Json) -> list[int]:
        """The three descriptors of a `start` message; fewer if we had no room for them."""
        if start["handles"]:
            return system.fetch_files(start["handles"])
        return [self._files.popleft() for _ in range(min(3, len(self._files)))]
