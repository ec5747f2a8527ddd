"""A scope's evaluators, shared by its threads."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from ...client.scope import Scope
from .evaluator import Evaluator

SIZE = max(2, min(os.cpu_count() or 1, 4))
_EXITS_WITHIN = 2.0

_pools: dict[Scope, Pool] = {}
_making = threading.Lock()


class Pool:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._idle: list[Evaluator] = []
        self._places = threading.BoundedSemaphore(SIZE)
        self._closed = False
        scope._close_hooks.append(self._close)

    @classmethod
    def of(cls, scope: Scope) -> Pool:
        with _making:
            if scope not in _pools:
                _pools[scope] = cls(scope)
            return _pools[scope]

    @contextlib.contextmanager
    def lease(self, start: Callable[[], Evaluator]) -> Iterator[Evaluator]:
        # A cancel ends every evaluator, so their holders give up their places at once.
        with self._places:
            self._scope._checkpoint()
            evaluator = self._take_idle() or start()
            try:
                yield evaluator
            except BaseException:
                discard(evaluator)  # it may be in the middle of a script
                raise
            self._idle.append(evaluator)
            if self._closed:
                self._close()

    def _take_idle(self) -> Evaluator | None:
        with contextlib.suppress(IndexError):
            while (evaluator := self._idle.pop()).process.poll() is not None:
                evaluator.close()
            return evaluator
        return None

    def _close(self) -> None:
        self._closed = True
        _pools.pop(self._scope, None)
        evaluators = list(iter(self._take_idle, None))
        for evaluator in evaluators:
            evaluator.close()
        for evaluator in evaluators:
            evaluator.process.step.ended.wait(_EXITS_WITHIN)
            evaluator.process.poll()


def discard(evaluator: Evaluator) -> None:
    evaluator.process.kill()
    evaluator.process.step.ended.wait()
    evaluator.process.poll()
    evaluator.close()
