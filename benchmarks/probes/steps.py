"""steps.py WORKFLOW ROUNDS: print, as JSON, what one step costs on stock, in a scope, and at best.

The best is with bare_keeper.py and minimal_keeper.py. All take turns within one process, so that
the machine's drift falls on them alike.
"""

import contextlib
import contextvars
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from cwltool.factory import Factory

import cwl_cleanup
from cwl_cleanup.system import system

_STEPS_IN_A_TURN = 50


def cpu_by_name() -> dict[str, float]:
    """Of our descendants, in seconds. schedstat is finer than the clock ticks that psutil has."""
    totals: dict[str, float] = defaultdict(float)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            name = "node" if process.name().startswith("node") else process.name()
            for thread in process.threads():
                with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as counts:
                    totals[name] += int(counts.read().split()[0]) / 1e9
    return totals


@contextlib.contextmanager
def keeper(kind: str) -> Iterator[socket.socket]:
    line, theirs = socket.socketpair()
    argv = [sys.executable, str(Path(__file__).with_name(f"{kind}_keeper.py"))]
    process = subprocess.Popen([*argv, str(theirs.fileno())], pass_fds=[theirs.fileno()])
    with process, line, theirs:
        yield line


@contextlib.contextmanager
def through(line: socket.socket, checks_inheritance: bool) -> Iterator[None]:
    def run_tool(argv: list[str], env: dict[str, str], cwd: str, **_: Any) -> int:
        if checks_inheritance:  # A tool must get the umask and limits that the runner has now.
            system.process_attributes()
        with open(os.devnull) as stdin:
            socket.send_fds(line, [json.dumps([argv, env, cwd]).encode()], [stdin.fileno(), 2])
        return int(line.recv(16))

    with mock.patch("cwltool.job._job_popen", run_tool):
        yield


def main(workflow: str, rounds: str) -> None:
    logging.getLogger("cwltool").setLevel(logging.ERROR)
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    sides = {side: contextvars.copy_context() for side in ("stock", "bare", "minimal")}
    with keeper("bare") as bare, keeper("minimal") as minimal, cwl_cleanup.Scope():
        lines = {"bare": bare, "minimal": minimal}
        sides["plugin"] = contextvars.copy_context()
        run = Factory().make(workflow)
        for context in sides.values():
            context.run(run, marks=["to start the evaluator"])
        for _ in range(int(rounds)):
            for side, context in sides.items():
                before = cpu_by_name()
                began, cpu = time.perf_counter(), time.process_time()
                line = lines.get(side)
                with through(line, line is minimal) if line else contextlib.nullcontext():
                    context.run(run, marks=["a"] * _STEPS_IN_A_TURN)
                spent = {"wall": time.perf_counter() - began, "runner": time.process_time() - cpu}
                spent |= {name: total - before[name] for name, total in cpu_by_name().items()}
                for name, seconds in spent.items():
                    samples[side][name].append(seconds / _STEPS_IN_A_TURN)
    print(json.dumps(samples))


if __name__ == "__main__":
    main(*sys.argv[1:])
