"""Which of the bytes that a runner's handlers write make a second signal, and end the grace."""

import signal
import socket
from types import SimpleNamespace

import pytest

from cwl_cleanup.core.messages import FORWARDED
from cwl_cleanup.warden.runner_signals import RunnerSignals

C, PYTHON = signal.SIGTERM, FORWARDED + signal.SIGTERM


def graces_after(writes):
    """The clock is a stand-in, since the scheduler decides how late a real handler runs."""
    readers, graces = [], []
    reactor = SimpleNamespace(watch=lambda _, read: readers.append(read))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        RunnerSignals(reactor, theirs, ["SIGTERM"], lambda _, grace: graces.append(grace), None)
        for at, byte in writes:
            reactor.clock = lambda at=at: at
            ours.send(bytes([byte]))
            readers[0]()
    return set(graces)


ONE_SIGNAL = {
    "a late handler": [(0, C), (5, PYTHON)],
    "twins": [(0, C), (0, PYTHON), (0.1, C), (0.1, PYTHON)],
    "the twin's handler is late": [(0, C), (0, PYTHON), (0.1, C), (1, PYTHON)],
    "the twin comes inside the handler": [(0, C), (0, C), (0, PYTHON), (1, PYTHON)],
    "twins under asyncio": [(0, PYTHON), (0.1, PYTHON)],
}
TWO_SIGNALS = {
    "plain": [(0, C), (0, PYTHON), (1, C), (1, PYTHON)],
    "no Python runs": [(0, C), (1, C)],
    "under asyncio": [(0, PYTHON), (1, PYTHON)],
    "asyncio takes over in between": [(0, C), (0, PYTHON), (1, PYTHON)],
}


@pytest.mark.parametrize("case", ONE_SIGNAL)
def test_one_signal_cancels_and_keeps_the_grace(case):
    assert graces_after(ONE_SIGNAL[case]) == {None}


@pytest.mark.parametrize("case", TWO_SIGNALS)
def test_a_second_signal_ends_the_grace(case):
    assert graces_after(TWO_SIGNALS[case]) == {None, 0}
