"""What a Toil leader and its workers leave each other. docs/internals/formats.md describes it.

The rules of `core/records.py` hold here too: the leader and a worker may run different releases.
"""

from typing import Any, Literal, TypedDict

from ...core.records import CauseRecord, FindingsRecord, RunOwner
from ...resources.batch.schedulers.interface import Place

VERSION = 1


class CancelOrder(TypedDict):
    """`grace` replaces the steps' own grace periods."""

    cause: CauseRecord
    grace: float | None


class LeaderStatus(TypedDict):
    """The leader's one record, which every worker reads every `poll` seconds.

    `beat` changes with each write. `kill` has the issue numbers of the jobs that Toil is killing.
    """

    run: str
    attempt: int
    beat: int
    poll: float
    cancel: CancelOrder | None
    kill: list[int]


class WardenStatus(TypedDict):
    """What the leader's warden writes while the leader is stopped. `beat` changes each time."""

    beat: int


class IssuedJobs(TypedDict):
    """For a restart: every issue number that may have a worker which has not ended."""

    numbers: list[int]


class WorkerPlace(Place):
    """Enough to submit a job that runs `reap` on the worker's node."""

    python: str


WorkerState = Literal["started", "cancelling", "ended"]


class _FromTheWorkerItself(TypedDict, total=False):
    stopped: bool
    warnings: list[str]
    place: WorkerPlace


class WorkerStatus(_FromTheWorkerItself):
    """One worker's record. `needs` is how long it may take over a cancel."""

    state: WorkerState
    host: str
    needs: float | None
    cause: CauseRecord | None
    findings: FindingsRecord


class LeaderIdentity(RunOwner):
    """The id of the leader's run, and enough for a worker on its host to see it die."""

    id: str


class _ConfigAdditions(TypedDict, total=False):
    longest_grace: float | None


class WorkerConfig(_ConfigAdditions):
    """What a worker gets on its command line.

    `number` counts the leader's issues of jobs. It is not the job's own id, which a retry and a
    restart both reuse. `longest_grace` is how long steps may take after a signal, before the batch
    system kills all.
    """

    number: int
    name: str
    store: str
    attempt: int
    leader: LeaderIdentity
    settings: dict[str, Any]
    registry: str | None
