"""Carries messages between runner, warden and keeper: a length, then JSON, with descriptors."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from ..core.messages import Start
from ..core.validation import Malformed
from . import system
from .reactor import Reactor

Incoming = TypeVar("Incoming")
Outgoing = TypeVar("Outgoing", bound=Mapping[str, object])

_HEADER = 4
_LARGEST = 256 << 20
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODER = json.JSONDecoder()


def to_wire(text: str | bytes | os.PathLike[str]) -> str:
    """The exact bytes of an argument, whatever encodings the two ends use."""
    return os.fsencode(text).decode("latin-1")


def from_wire(text: str) -> str:
    """The reverse of `to_wire`, in this process's encoding."""
    return os.fsdecode(text.encode("latin-1"))


def encode(message: Mapping[str, object]) -> bytes:
    """The bytes to send for one message."""
    body = _ENCODER.encode(message).encode()
    return len(body).to_bytes(_HEADER, "big") + body


def close_all(files: Sequence[int]) -> None:
    """Close our copies of descriptors that were sent, or that will not be."""
    for fd in files:
        os.close(fd)


def copy_all(files: Sequence[int]) -> list[int]:
    """Copies of the descriptors. Raises OSError, and then has made none."""
    copies: list[int] = []
    try:
        for fd in files:
            copies.append(os.dup(fd))
    except OSError:
        close_all(copies)
        raise
    return copies


class Decoder(Generic[Incoming]):
    """Splits a stream of bytes into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Incoming]:
        """The messages that this data completes. Raises Malformed if it holds something else."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _HEADER:
            end = _HEADER + int.from_bytes(self._buffer[:_HEADER], "big")
            if end > _LARGEST:
                raise Malformed(f"a message of {end} bytes")
            if len(self._buffer) < end:
                break
            try:
                message = _DECODER.raw_decode(self._buffer[_HEADER:end].decode())[0]
                message["type"]
            except (ValueError, LookupError, TypeError):
                raise Malformed("not a message") from None
            del self._buffer[:end]
            messages.append(message)
        return messages


class Receiver(Generic[Incoming]):
    """The reading side of a socket. Only one thread may use it."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._decoder: Decoder[Incoming] = Decoder()
        self._files: deque[int] = deque()

    def receive(self) -> list[Incoming] | None:
        """The messages that one read completes; None once the other end is gone or talks nonsense.

        It blocks or raises BlockingIOError, as the socket does.
        """
        try:
            data, files = system.receive_files(self._socket, 1 << 16)
            self._files += files
            return self._decoder.feed(data) if data else None
        except (ConnectionError, Malformed):
            return None

    def take_files(self, start: Start) -> list[int]:
        """Its streams and then its locks, which the caller must close; fewer if we had no room."""
        if start["handles"]:
            return system.fetch_files(start["handles"])
        return [self._files.popleft() for _ in range(min(3 + start["locks"], len(self._files)))]


class Channel(Receiver[Incoming], Generic[Incoming, Outgoing]):
    """Both directions of a socket, on the event loop of a warden or keeper. It never blocks.

    The other process may be stopped, with its buffer full. A blocking write would then keep the
    warden from ending every other step, so what cannot be written yet is queued.
    """

    def __init__(
        self,
        reactor: Reactor,
        sock: socket.socket,
        on_message: Callable[[Incoming], object],
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called once, after the last message, unless we close the channel first."""
        super().__init__(sock)
        self.is_open = True
        self._reactor = reactor
        self._on_message = on_message
        self._on_end = on_end
        self._unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._can_write = True
        sock.setblocking(False)
        reactor.watch(sock.fileno(), self._on_ready)

    @property
    def is_flushed(self) -> bool:
        """Whether this process could exit now without losing a message."""
        return not self._unsent

    def send(self, message: Outgoing, files: Sequence[int] = ()) -> bool:
        """False if the other end is known to be gone. The channel closes the descriptors."""
        if not self._can_write:
            close_all(files)
            return False
        self._unsent.append((memoryview(encode(message)), files))
        if len(self._unsent) == 1 and not self._flush():
            self._reactor.watch(self._socket.fileno(), self._on_ready, writing=True)
        return self._can_write

    def read_waiting(self) -> None:
        """Handle all that has arrived, without waiting for more."""
        while self.is_open and self._read():
            pass

    def close(self) -> None:
        """The other end reads end-of-file. What is still queued is dropped."""
        if self.is_open:
            self.is_open = False
            self._stop_writing()
            self._reactor.forget(self._socket.fileno())
            self._socket.close()

    def _on_ready(self) -> None:
        if self._unsent and self._flush():
            self._reactor.watch(self._socket.fileno(), self._on_ready)
        self._read()

    def _flush(self) -> bool:
        try:
            while self._unsent:
                data, files = self._unsent[0]
                sent = system.send_files(self._socket, data, files)
                close_all(files)
                self._unsent[0] = data[sent:], ()
                if sent == len(data):
                    self._unsent.popleft()
        except BlockingIOError:
            return False
        except OSError:
            # Reading goes on, because the other end may have sent something before it died.
            self._stop_writing()
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        return True

    def _stop_writing(self) -> None:
        self._can_write = False
        while self._unsent:
            close_all(self._unsent.pop()[1])

    def _read(self) -> bool:
        try:
            messages = self.receive()
        except BlockingIOError:
            return False
        if messages is None:
            self.close()
            self._on_end()
        for message in messages or ():
            self._on_message(message)
        return True
