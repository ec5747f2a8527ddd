"""In cwltool: the "Max memory used" line, without the stock sleeps and stray `docker stats`."""

from __future__ import annotations

import re
import subprocess
from typing import Any

from cwltool.loghandler import _logger

from ...client.popen import StepPopen
from ...client.run import Run
from ...core.steps import StepSpec
from ...system import system
from ...system.deletion import Proof

_MEASURED_AFTER = 1.0
_USAGE = re.compile(rb"([\d.]+) ?([kKMGT]?)(i?)B /")


def watch(run: Run, name: str, process: StepPopen, stock_monitor: Any) -> None:
    """Takes the place of the stock monitor. It blocks until the step is over."""
    kind = getattr(getattr(stock_monitor, "func", None), "__name__", None)
    if kind == "process_monitor":
        if not process.step.ended.wait(_MEASURED_AFTER):
            process.wait()
            _log(name, process.step.peak_memory)
    elif kind == "docker_monitor":
        cidfile, _, is_temporary, engine = stock_monitor.args
        if not process.step.ended.wait(_MEASURED_AFTER):
            _watch_container(run, name, process, engine)
        if is_temporary:
            run.delete(cidfile, Proof.AS_STOCK)
    elif stock_monitor:
        stock_monitor(process)


def _watch_container(run: Run, name: str, process: StepPopen, engine: str) -> None:
    record = process.step.record["container"]
    container = record["name"] if record else None
    if container is None:
        return
    argv = [engine, "stats", "--format", "{{.MemUsage}}", container]
    with system.scratch_file() as samples:
        spec = StepSpec.internal(run.settings, "monitor", f"{name} (stats)")
        nothing = subprocess.DEVNULL
        # It exits at once if the container is not there yet.
        while not process.step.ended.is_set():
            try:
                stats = run.spawn(spec, argv, stdin=nothing, stdout=samples, stderr=nothing)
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
