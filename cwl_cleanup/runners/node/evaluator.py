"""In the runner: our end of one node process. evaluator.js describes the protocol."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import time
from importlib.resources import files

from ...client.popen import StepPopen

SCRIPT = files(__package__).joinpath("evaluator.js").read_text("utf-8")
MOST_LIBRARIES = 32
SHORTEST_LIBRARY = 2048
"""A shorter one is compiled again in less time than it takes to check that the script splits."""
_LONGEST_POLL_MS = 86_400_000


class NodeDied(Exception):
    """The node process exited, or wrote nonsense. The message says how."""


class Evaluator:
    """One thread at a time may use it. After any exception it must be discarded."""

    def __init__(self, process: StepPopen) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self.process = process
        self._pipes = (process.stdin, process.stdout, process.stderr)
        self._input, self._output, self._errors = (pipe.fileno() for pipe in self._pipes)
        self._linter: str | None = None
        self._heads: list[str] = []
        self._next_slot = 0
        self._stderr = b""
        os.set_blocking(self._input, False)
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)
        self._poller.register(self._errors, select.POLLIN)

    def wait_ready(self, timeout: float) -> None:
        """Block until node has started. Raises TimeoutError or NodeDied."""
        if self._exchange(b"", timeout) != ("ready", ""):
            raise NodeDied("it is not node")

    def evaluate(
        self, script: str, timeout: float, console: bool, linter: str | None
    ) -> tuple[str, str]:
        """The result as JSON, and the diagnostics. Raises TimeoutError or NodeDied."""
        if linter is not None:
            return self._lint(script, timeout, linter)
        if console:
            return self._request("console", timeout, script)
        split = script.rfind("\nvar inputs = ") + 1
        if split < SHORTEST_LIBRARY:
            return self._request("plain", timeout, script)
        slot = self._slot_of(script[:split], timeout)
        return self._request("tail", timeout, slot, script[split:])

    def _slot_of(self, head: str, timeout: float) -> int:
        """Where node keeps this part of a script, compiled. The oldest gives way to a new one."""
        if head in self._heads:  # to compare is quicker than to hash
            return self._heads.index(head)
        slot = self._next_slot
        self._request("head", timeout, slot, head)
        self._heads[slot : slot + 1] = [head]
        self._next_slot = (slot + 1) % MOST_LIBRARIES
        return slot

    def _lint(self, script: str, timeout: float, linter: str) -> tuple[str, str]:
        notes = ""
        if linter != self._linter:
            _, notes = self._request("load", timeout, linter)
            self._linter = linter
        result, more = self._request("lint", timeout, script)
        return result, notes + more

    def _request(self, mode: str, timeout: float, *arguments: object) -> tuple[str, str]:
        body = json.dumps(arguments).encode()
        return self._exchange(f"{mode} {len(body)}\n".encode() + body, timeout)

    def _exchange(self, request: bytes, timeout: float) -> tuple[str, str]:
        deadline = time.monotonic() + timeout
        poller = self._poller
        if unsent := self._write(memoryview(request)):
            poller.register(self._input, select.POLLOUT)
        received = bytearray()
        while not received or (answer := _parse(received)) is None:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            for fd, _ in poller.poll(math.ceil(min(left * 1000, _LONGEST_POLL_MS))):
                if fd == self._input:
                    if not (unsent := self._write(unsent)):
                        poller.unregister(fd)
                elif fd == self._errors:
                    if not self._read_stderr():
                        poller.unregister(fd)
                elif chunk := os.read(fd, 1 << 16):
                    received += chunk
                else:
                    raise NodeDied(self._describe_death())
        return answer

    def _write(self, data: memoryview) -> memoryview:
        try:
            return data[os.write(self._input, data) :] if data else data
        except BlockingIOError:
            return data
        except BrokenPipeError:
            return data[:0]  # the end of its output follows

    def _read_stderr(self) -> bool:
        chunk = os.read(self._errors, 1 << 16)
        self._stderr = (self._stderr + chunk)[-4000:]
        return bool(chunk)

    def _describe_death(self) -> str:
        if not self.process.step.ended.wait(1):
            self.process.kill()
        status = self.process.wait()
        os.set_blocking(self._errors, False)
        with contextlib.suppress(BlockingIOError):
            self._read_stderr()
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        return "\n".join(filter(None, [how, self._stderr.decode(errors="replace").strip()]))

    def close(self) -> None:
        """An idle node exits at the end of its input."""
        for pipe in self._pipes:
            pipe.close()


def _parse(received: bytearray) -> tuple[str, str] | None:
    """Constant time until the whole answer is there, which keeps the reading linear."""
    head, newline, _ = bytes(received[:40]).partition(b"\n")
    if not newline and len(received) < 40:
        return None
    sizes = head.split()
    if len(sizes) != 2 or not all(size.isdigit() for size in sizes):
        raise NodeDied(f"it wrote {bytes(received[:200])!r} instead of an answer")
    start = len(head) + 1
    middle = start + int(sizes[0])
    if len(received) < middle + int(sizes[1]):
        return None
    with memoryview(received) as view:
        return str(view[start:middle], "utf-8"), str(view[middle:], "utf-8")
