"""For a `WarmServer`: one of the chaos run's servers, with the product of a given checkout."""

import ctypes
import os
import subprocess
import sys
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from ..harness import reaper

PRODUCT, RUNNER = "LOSS_PRODUCT", "LOSS_RUNNER"
"""The variables that give the server its checkout, and "cwltool" or "toil"."""

_PR_SET_DUMPABLE = 4
_STOCK_WAIT, _SHORTER_WAIT = 10, 0.2
_programs: ModuleType


def load() -> None:
    global _programs
    sys.path.insert(0, os.environ[PRODUCT])
    _programs = import_module(f"conformance.chaos.preloaded.{os.environ[RUNNER]}_server")
    _programs.load()


def become(request: reaper.Request) -> NoReturn:
    # A change of user hides a process's files in /proc from that user until an exec, and no exec
    # comes here.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    if request["argv"][0] == "cwltool" and not request["env"].get("CWL_CLEANUP"):
        _shorten_stocks_wait()
    _programs.become(request)
    raise AssertionError("a server's `become` does not return")


def _shorten_stocks_wait() -> None:
    """After a signal stock idles for 10 s and then kills its tool, which here only waits."""
    wait = subprocess.Popen.wait

    def shorter(process: "subprocess.Popen[bytes]", timeout: float | None = None) -> int:
        return wait(process, _SHORTER_WAIT if timeout == _STOCK_WAIT else timeout)

    subprocess.Popen.wait = shorter  # type: ignore[method-assign, assignment]
