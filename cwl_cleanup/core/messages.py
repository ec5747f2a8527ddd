"""What the runner, its warden and the keepers say to each other.

Each direction has a union at the end of this file. Its receiver handles it with a `match` whose
last case calls `unhandled`, so mypy fails if a message is added and not handled. The three
processes run the same code, so messages are not validated.
"""

import os
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, TypedDict

from .records import (
    Acknowledgement,
    CauseRecord,
    FindingsRecord,
    ReportRecord,
    ResourceRecord,
    RunInfo,
    StepRecord,
    StepRow,
    StepState,
    StoredIdentity,
)

MOST_LOCKS = 64
"""How many locks one `Start` can carry."""

FORWARDED = 128
"""Added to a signal's number when a Python handler, and not the C one, writes it to the warden."""


def unhandled(message: NoReturn) -> NoReturn:
    """The last case of a `match`. mypy accepts the call only if no message can reach it."""
    raise AssertionError(f"a message was not handled: {message!r}")


# Parts of messages.


class ProcessAttributes(TypedDict, total=False):
    """What a child inherits, besides its environment and files. Each platform has its own part."""

    umask: int
    limits: Sequence[Sequence[int]]
    ignored: list[int]
    blocked: list[int]
    nice: int | None
    user: list[int]
    cpus: list[int]


class Outputs(TypedDict):
    """Which files may be a step's outputs.

    `streams` are the files that capture stdout and stderr, and `patterns` match the rest. If the
    file `manifest` is in the step's directory, it may name any file there as an output.
    `in_place` are the inputs, wherever they are, that the step is allowed to update.
    """

    streams: list[str]
    patterns: list[str]
    manifest: str
    in_place: list[str]


class Command(TypedDict):
    """The arguments of `Popen`. Each text holds exact bytes; see `system.channel.to_wire`."""

    argv: str | list[str]
    executable: str | None
    shell: bool
    env: dict[str, str]
    cwd: str
    """Empty or relative if the runner's has no usable path; the keeper has then inherited it."""


class Launch(Command):
    """All that a keeper needs to run a step and that must not be stored."""

    inherit: list[int]
    shares_terminal: bool
    outputs: Outputs | None
    tool_env: dict[str, str] | None


class Handles(TypedDict):
    """A step's standard streams on Windows, where a socket cannot carry them."""

    pid: int
    handles: list[int]


class ProcessScan(TypedDict):
    """One look at the process table: when, the newest pid then, and which may be a step's."""

    at: float
    newest: int | None
    pids: list[int]


class EngineCall(TypedDict):
    """A container engine's command. Calls that differ only in `operands` can be merged."""

    argv: list[str]
    operands: list[str]
    env: dict[str, str] | None


# From the runner. The warden passes `Start` and each `StepOrder` on to a keeper.


class Hello(TypedDict):
    """The first message. `signals` are the names of those that cancel the run."""

    type: Literal["hello"]
    run: RunInfo
    registry: str
    timeout: float | None
    spare: Sequence[str]
    signals: list[str]
    inherit: list[int]
    follow_up: bool


class Attributes(TypedDict):
    """What the steps from here on are to inherit. It comes before the first, and at each change."""

    type: Literal["attributes"]
    attributes: ProcessAttributes


class Start(TypedDict):
    """Start a step. Its three standard streams are attached. `Started` or `Refused` answers.

    So are that many `locks`, which the warden and the keeper hold until the step is over.
    """

    type: Literal["start"]
    locks: int
    id: int
    step: StepRecord
    launch: Launch
    handles: Handles | None


class Stop(TypedDict):
    """End a step, or shorten its grace period."""

    type: Literal["stop"]
    id: int
    reason: str
    grace: float | None


class StopWithRun(TypedDict):
    """From the warden: the same, for all steps at once, with what it has found out for them.

    `signal` is the one that cancelled the run. A `scan` saves the keeper a scan of its own.
    `doomed` are the fields of all the step's processes, if the notify signal simply kills them.
    """

    type: Literal["stop-with-run"]
    reason: str
    grace: float | None
    signal: str | None
    scan: ProcessScan | None
    doomed: Sequence[Sequence[Any]]


class Look(TypedDict):
    """The runner has seen a shared daemon, or a remote client come or go. The keeper records it."""

    type: Literal["look"]
    id: int


class Signal(TypedDict):
    """Send a signal to a step's first process."""

    type: Literal["signal"]
    id: int
    name: str


class WantsTerminal(TypedDict):
    """The named signal has stopped one of a step's processes, because it used the terminal."""

    type: Literal["wants-terminal"]
    id: int
    name: str


class Judge(TypedDict):
    """The runner has judged a step otherwise than its exit status suggested."""

    type: Literal["judge"]
    name: str
    started: float
    state: StepState
    detail: str | None


class Rows(TypedDict):
    """Steps that have ended in Toil's workers."""

    type: Literal["rows"]
    steps: list[StepRow]
    left_out: dict[str, int]


class Describe(TypedDict):
    """The runner has learned more about its run, such as the workflow's name."""

    type: Literal["describe"]
    name: str
    job_store: str | None
    resume: str | None


class OnlyProcesses(TypedDict):
    """The runner is to run unpatched, and the verdict must say so."""

    type: Literal["only-processes"]


class Renewed(TypedDict):
    """A Toil leader has renewed its lease, and will do so `every` so many seconds; None is never.

    While it is overdue, the warden runs the command `stand_in` that often.
    """

    type: Literal["renewed"]
    every: float | None
    stand_in: list[str]


class Register(TypedDict):
    """Record a resource, or replace its record. `Answer` follows, once it is in the registry."""

    type: Literal["register"]
    id: int
    key: str
    resource: ResourceRecord


class Release(TypedDict):
    """Forget a resource without ending it."""

    type: Literal["release"]
    key: str


class End(TypedDict):
    """End these registered resources now. `Answer` follows, with the same `id`."""

    type: Literal["end"]
    id: int
    keys: list[str]
    grace: float


class Begin(TypedDict):
    """The runner is about to run something, so this is a run, and other hosts are to see it."""

    type: Literal["begin"]
    cache: str | None


class ReapColliding(TypedDict):
    """Reap the dead runs that could collide with this one. `Answer` follows when they are gone."""

    type: Literal["reap-colliding"]
    id: int
    cache: str | None
    job_store: str | None


class Cancel(TypedDict):
    """The run is cancelled, or its grace period is shortened. Runner and warden both send it."""

    type: Literal["cancel"]
    cause: CauseRecord
    grace: float | None


class Close(TypedDict):
    """The runner is done. `findings` are from other nodes. `Closed` answers."""

    type: Literal["close"]
    cause: CauseRecord
    at: float | None
    exit_status: int | None
    findings: FindingsRecord
    acknowledgements: list[Acknowledgement]


# From a keeper. The warden passes the first four on to the runner.


class Started(TypedDict):
    """The step's command is running. `process` is None if it has already exited."""

    type: Literal["started"]
    id: int
    pid: int
    process: StoredIdentity | None
    group: int | None
    keeper: StoredIdentity


class Refused(TypedDict):
    """The step did not start. With no `errno`, the request itself was at fault."""

    type: Literal["refused"]
    id: int
    errno: int | None
    text: str
    filename: str | None


class Ended(TypedDict):
    """The step's teardown is over. `stopped` is why it must not count as a success.

    `doubt` is why its outputs may be incomplete, though it stands. A step that is over at once has
    had no `Started`, so its `pid` comes with this.

    `left` are the processes that stay, and `retired` says that this keeper takes no more steps.
    """

    type: Literal["ended"]
    id: int
    pid: int | None
    status: int | None
    stopped: str | None
    doubt: str | None
    findings: FindingsRecord
    left: Sequence[StoredIdentity]
    retired: bool


class Died(TypedDict):
    """A keeper's last message, in place of `Ended`: the `doomed` have died, and nothing is left.

    The warden makes the `Ended` from this, and removes the keeper's entry.
    """

    type: Literal["died"]
    pid: int
    status: int | None
    notified_at: float
    cpu: float
    peak_memory: int


class Warn(TypedDict):
    """A text for the runner's log."""

    type: Literal["warning"]
    text: str


class Changed(TypedDict):
    """The step's record has changed. The warden needs it if the keeper dies with the disk full."""

    type: Literal["changed"]
    step: StepRecord


class Signalled(TypedDict):
    """The sender got a signal that cancels the run. The warden tells its keepers that too."""

    type: Literal["signalled"]
    name: str


class Unrecorded(TypedDict):
    """The keeper could not write to the registry."""

    type: Literal["unrecorded"]
    text: str


class Call(EngineCall):
    """Make this call, together with other keepers' like calls. `Called` answers."""

    type: Literal["call"]
    id: int


# From the warden.


class Ready(TypedDict):
    """The run is in the registry, in this folder; or the registry cannot be used."""

    type: Literal["ready"]
    folder: str | None


class Answer(TypedDict):
    """`remaining` are the keys of the resources that could not be proved gone."""

    type: Literal["answer"]
    id: int
    remaining: list[str]


class Closed(TypedDict):
    """The last message: the run's teardown is over."""

    type: Literal["closed"]
    report: ReportRecord


class JobControl(TypedDict):
    """The runner got SIGTSTP or SIGCONT, which the step's own process group did not."""

    type: Literal["job-control"]
    name: str


class Called(TypedDict):
    """The exit status, stdout and stderr of a `Call`; None if the warden could not make it."""

    type: Literal["called"]
    id: int
    result: tuple[int, str, str] | None


StepOrder = Stop | Signal | Look | WantsTerminal
RunNews = Begin | Judge | Rows | Describe | OnlyProcesses | Renewed
Question = Register | End | ReapColliding
StepNews = Started | Refused | Ended | Warn

RunnerToWarden = (
    Hello | Attributes | Start | StepOrder | RunNews | Question | Release | Cancel | Close
)
WardenToRunner = StepNews | Ready | Cancel | Answer | Closed
WardenToKeeper = Start | StepOrder | StopWithRun | Signalled | JobControl | Called
KeeperToWarden = StepNews | Died | Changed | Signalled | Unrecorded | Call


def refusal(step_id: int, error: Exception) -> Refused:
    """The message from which the runner can raise the same error again."""
    filename = getattr(error, "filename", None)
    return {
        "type": "refused",
        "id": step_id,
        "errno": getattr(error, "errno", None),
        "text": getattr(error, "strerror", None) or str(error),
        "filename": filename and os.fsdecode(filename),
    }
