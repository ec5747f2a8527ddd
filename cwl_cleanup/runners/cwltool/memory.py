"""The "Max memory used" line, without the stock monitors' sleeps and stray `docker stats`."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from typing import Any

from cwltool.loghandler import _logger

from ...client.popen import KeptPopen
from ...client.scope import Scope
from ...system import system

_MEASURED_AFTER = 1.0
_USAGE = re.compile(rb"([\d.]+) ?([kKMGT]?)(i?)B /")


def watch(scope: Scope, name: str, process: KeptPopen, stock_monitor: Any) -> None:
    """Returns when the step is over."""
    kind = getattr(getattr(stock_monitor, "func", None), "__name__", None)
    if kind == "process_monitor":
        if not process.step.ended.wait(_MEASURED_AFTER):
            process.wait()
            _log(name, process.step.peak_memory)
    elif kind == "docker_monitor":
        cidfile, _, is_temporary, engine = stock_monitor.args
        if not process.step.ended.wait(_MEASURED_AFTER):
            _watch_container(scope, name, process, engine)
        if is_temporary:
            with contextlib.suppress(OSError):
                os.remove(cidfile)
    elif stock_monitor:
        stock_monitor(process)


def _watch_container(scope: Scope, name: str, process: KeptPopen, engine: str) -> None:
    container = process.step.record["container"]["name"]
    if container is None:
        return
    argv = [engine, "stats", "--format", "{{.MemUsage}}", container]
    with system.scratch_file() as samples:
        options = {"stdin": subprocess.DEVNULL, "stdout": samples, "stderr": subprocess.DEVNULL}
        # It exits at once if the container is not there yet.
        while not process.step.ended.is_set():
            try:
                stats = scope._popen(
                    scope._new_step(argv, f"{name} (stats)", "monitor"), argv, options
                )
            except OSError as error:
                _logger.warning("Could not run %s stats: %s", engine, error)
                return
            try:
                if not process.step.ended.wait(5 * _MEASURED_AFTER) and stats.poll() is None:
                    process.step.ended.wait()
                elif stats.returncode and not process.step.ended.is_set():
                    process.step.ended.wait(60)
            finally:
                stats.kill()
            stats.wait()
        samples.seek(0)
        _log(
            name,
            max((_bytes(*found) for line in samples for found in _USAGE.findall(line)), default=0),
        )


def _bytes(number: bytes, prefix: bytes, binary: bytes) -> int:
    power = b" KMGT".index(prefix.upper() or b" ")
    return int(float(number) * (1024 if binary else 1000) ** power)


def _log(name: str, peak: int) -> None:
    _logger.info("[job %s] Max memory used: %iMiB", name, round(peak / 2**20))
