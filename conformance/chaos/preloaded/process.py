"""What the forked programs share: loading the product, and starting and ending like Python."""

import atexit
import contextlib
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import NoReturn

from ... import warm


def import_all(package: str) -> None:
    """Import a package's own modules. In the product, that patches and enables nothing."""
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)


def run_as(argv: list[str], env: dict[str, str], main: Callable[[], int | None]) -> NoReturn:
    """Run the start-up hook and `main`, then wait for threads and run exit hooks as Python does.

    Only the freeing of the heap is left out, which in a fork would copy all of it.
    """
    warm.take_on(argv, env)
    status, was_interrupted = 1, False
    try:
        if env.get("CWL_CLEANUP"):
            import_module("cwl_cleanup.startup").activate()
        status = main() or 0
    except SystemExit as error:
        if isinstance(error.code, int | None):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
    except BaseException as error:
        was_interrupted = isinstance(error, KeyboardInterrupt)
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        _exit(status, was_interrupted)


def _exit(status: int, was_interrupted: bool) -> NoReturn:
    try:
        try:
            threading._shutdown()  # type: ignore[attr-defined]  # noqa: SLF001
        except BaseException:
            traceback.print_exc()
        atexit._run_exitfuncs()  # noqa: SLF001
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        if was_interrupted:
            die_by(signal.SIGINT)
    finally:
        os._exit(status)


def die_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
