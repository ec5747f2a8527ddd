"""In the runner: a run's evaluators, shared by its threads."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Iterator

from ...client.run import Run
from .evaluator import Evaluator

SIZE = max(2, min(os.cpu_count() or 1, 4))
_EXITS_WITHIN = 2.0

_pools: dict[Run, EvaluatorPool] = {}
_making = threading.Lock()


class EvaluatorPool:
    """At most `SIZE` node processes, started on demand and closed with the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._idle: list[Evaluator] = []
        # A semaphore would do, but it is written in Python and every expression would pay for it.
        self._places: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(SIZE):
            self._places.put(None)
        self._closed = False
        run.on_close(self._close)

    @classmethod
    def of(cls, run: Run) -> EvaluatorPool:
        """The run's pool, which is made on first use."""
        if pool := _pools.get(run):
            return pool
        with _making:
            if run not in _pools:
                _pools[run] = cls(run)
            return _pools[run]

    @contextlib.contextmanager
    def lease(self, start: Callable[[], Evaluator]) -> Iterator[Evaluator]:
        """An evaluator for this thread alone. It blocks while all are in use."""
        # A cancel ends every evaluator, so their holders give up their places at once.
        self._places.get()
        try:
            self._run.check()
            evaluator = self._take_idle() or start()
            try:
                yield evaluator
            except BaseException:
                discard(evaluator)  # it may be in the middle of a script
                raise
            self._idle.append(evaluator)
            if self._closed:
                self._close()
        finally:
            self._places.put(None)

    def _take_idle(self) -> Evaluator | None:
        with contextlib.suppress(IndexError):
            while (evaluator := self._idle.pop()).process.poll() is not None:
                evaluator.close()
            return evaluator
        return None

    def _close(self) -> None:
        self._closed = True
        _pools.pop(self._run, None)
        evaluators = list(iter(self._take_idle, None))
        for evaluator in evaluators:
            evaluator.close()
        for evaluator in evaluators:
            evaluator.process.step.ended.wait(_EXITS_WITHIN)
            evaluator.process.poll()


def discard(evaluator: Evaluator) -> None:
    """Kill it, and block until it is gone."""
    evaluator.process.kill()
    evaluator.process.step.ended.wait()
    evaluator.process.poll()
    evaluator.close()
