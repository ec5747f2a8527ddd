"""How long scopes pause an asyncio loop, and whether a thousand of them leak.

Run it with `python -m benchmarks.async_scopes`. It exits 1 if a pause is over 50 ms.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable

import psutil

from cwl_cleanup import Scope

_LONGEST_PAUSE = 0.05
_TICK = 0.002


async def _serve(script: str, is_ready: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def work() -> None:
        with scope.spawn(["sh", "-c", script], stdout=subprocess.PIPE) as process:
            assert process.stdout
            process.stdout.readline()
            loop.call_soon_threadsafe(is_ready.set)

    async with Scope(grace=0.5) as scope:
        await scope.run(work)


async def _cancelled(count: int) -> None:
    events = [asyncio.Event() for _ in range(count)]
    script = "trap '' TERM; echo; sleep 1000"
    tasks = [asyncio.create_task(_serve(script, event)) for event in events]
    for event in events:
        await event.wait()
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def _in_a_row(count: int) -> None:
    for _ in range(count):
        await _serve("echo", asyncio.Event())


async def _longest_pause(work: Awaitable[None]) -> float:
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.monotonic()
        await asyncio.sleep(_TICK)
        longest = max(longest, time.monotonic() - before - _TICK)
    task.result()
    return longest


def _census() -> str:
    gc.collect()
    me = psutil.Process()
    return f"{me.num_threads()} threads, {me.num_fds()} descriptors, {me.memory_info().rss:,} bytes"


async def _main() -> bool:
    cases = {
        "the first scope, cancelled": lambda: _cancelled(1),
        "fifty side by side, cancelled": lambda: _cancelled(50),
        "a hundred in a row": lambda: _in_a_row(100),
        "a thousand more": lambda: _in_a_row(1000),
    }
    pauses = []
    for name, case in cases.items():
        pauses.append(await _longest_pause(case()))
        print(f"{name}: longest pause {pauses[-1] * 1000:.0f} ms; then {_census()}", flush=True)
    return max(pauses) > _LONGEST_PAUSE


if __name__ == "__main__":
    logging.getLogger("cwl_cleanup").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as registry:
        os.environ["CWL_CLEANUP_DIR"] = registry
        sys.exit(asyncio.run(_main()))
