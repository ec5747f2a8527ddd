"""In the leader: wakes the two threads of Toil's that it would wait for on its way out.

The service manager looks for its stop flag once a second, and the log collector twice, and the
leader joins one after the other.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ...client import context
from .. import patching
from ..module_proxy import ModuleProxy

# The stop flag is set just after we wake the thread, which must not spin until then.
_SHORTEST_SLEEP = 0.005

_shutting_down = threading.Event()


def patch(module: ModuleType) -> None:
    """Replace the way in which this one of the two modules sleeps."""
    if module.__name__ == "toil.serviceManager":
        vars(module)["throttle"] = _lasting
        patching.wrap(module.ServiceManager, "shutdown")(_shut_down)
    else:
        vars(module)["time"] = ModuleProxy(time, lambda _, it: _sleep if it is time.sleep else it)
        patching.wrap(module.StatsAndLogging, "shutdown")(_shut_down)


def _sleep(seconds: float) -> None:
    if _shutting_down.wait(seconds):
        time.sleep(_SHORTEST_SLEEP)


@contextlib.contextmanager
def _lasting(seconds: float) -> Iterator[None]:
    due = time.monotonic() + seconds
    yield
    _sleep(due - time.monotonic())


def _shut_down(original: Callable[..., None], *args: Any) -> None:
    if context.current():
        _shutting_down.set()
    try:
        original(*args)
    finally:
        _shutting_down.clear()
