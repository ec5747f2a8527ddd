"""An asyncio program that runs cwltool in a scope. Each signal cancels the task that holds it.

It exits as the `cwltool` command would, so that one judge serves both.
"""

import asyncio
import signal
import sys

import cwltool.main

from cwl_cleanup import Cancelled, Scope

from .process import die_by

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_TIMED_OUT = 124


def main() -> int:
    status = asyncio.run(_serve())
    if status < 0:
        sys.stdout.flush()
        die_by(-status)
    return status


async def _serve() -> int:
    scope, received = Scope(), []
    task = asyncio.create_task(_execute(scope))

    def on_signal(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    await asyncio.wait([task])
    if task.cancelled():
        return -received[0]
    if isinstance(task.exception(), Cancelled) and scope.report:
        cause = scope.report.cause
        return _TIMED_OUT if cause.kind == "timeout" else -cause.signal if cause.signal else 1
    return task.result()


async def _execute(scope: Scope) -> int:
    async with scope:
        return await scope.run(cwltool.main.main, sys.argv[1:], custom_schema_callback=lambda: None)
