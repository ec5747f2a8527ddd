"""Why a run ended. Every process uses this."""

from __future__ import annotations

import signal
from typing import NamedTuple

from .records import CauseKind, CauseRecord, TimedCause


class Cause(NamedTuple):
    """`kind` is for programs (docs/internals/formats.md lists them); `detail` is for people."""

    kind: CauseKind
    detail: str
    signal: int | None = None

    @classmethod
    def from_signal(cls, number: int) -> Cause:
        """The cause for a run that received this signal."""
        return cls("signal", f"received {signal_name(number)}", number)

    @classmethod
    def from_record(cls, record: CauseRecord) -> Cause:
        """The reverse of `to_record`. Fields that a later release added are dropped."""
        return cls(record["kind"], record["detail"], record["signal"])

    def to_record(self) -> CauseRecord:
        """The form that is sent and stored."""
        return {"kind": self.kind, "detail": self.detail, "signal": self.signal}

    def at(self, time: float) -> TimedCause:
        """The stored form, with the time at which it happened."""
        return {**self.to_record(), "at": time}

    def __str__(self) -> str:
        return self.detail


FINISHED = Cause("finished", "the runner ended by itself")
RUNNER_DIED = Cause("runner-died", "the runner died")
FOUND_DEAD = Cause("runner-died", "the runner died, and was reaped later")
WARDEN_DIED = Cause("warden-died", "the run's warden process died")
CANCEL_COMMAND = Cause("request", "`cwl-cleanup cancel` was run")


def signal_name(number: int) -> str:
    """Such as SIGTERM. It never raises: a real-time signal has a number and no name."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
