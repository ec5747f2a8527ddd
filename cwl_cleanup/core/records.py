"""What is stored in the registry and in reports. Every process uses these declarations.

`validation` checks stored data against these annotations. So a field that the first release of a
format lacked belongs in a `total=False` base class, or old data would no longer open. No record may
hold a tool's command line or an environment value, because those can hold secrets.

The record of each kind of registered resource is declared beside that kind, in `resources/`.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

VERSION = 1


def _names_one_process(identity: Sequence[int]) -> bool:
    """To `kill`, a pid of 0 or less means a whole group, or everyone."""
    return len(identity) == 2 and 0 < identity[0] < 2**31


StoredIdentity = Annotated[Sequence[int], _names_one_process]
"""A pid and its start time. They name one process within one boot and pid namespace."""
Argv = Annotated[list[str], bool]
"""A command and its arguments; never empty."""

CauseKind = Literal[
    "finished",
    "exception",
    "signal",
    "request",
    "timeout",
    "fail-fast",
    "runner-died",
    "warden-died",
    "lost",
    "leader-request",
    "overlong",
    "wall-time",
    "leader-lost",
    "superseded",
]
State = Literal["active", "cancelling", "gone", "unconfirmed"]
EndedBy = Literal["itself", "notify", "kill", "removal", "cancel", "command"]
Role = Literal["tool", "helper", "evaluator", "monitor", "submitter", "worker"]
StepState = Literal["succeeded", "failed", "cancelled"]
Flavour = Literal["docker", "podman", "podman-service"]
JobState = Literal["acknowledged", "withdrawn", "unacknowledged"]


# Reports.


class CauseRecord(TypedDict):
    """A `Cause` as it is sent and stored."""

    kind: CauseKind
    detail: str
    signal: int | None


class TimedCause(CauseRecord):
    """A cause, and when it happened."""

    at: float


class Event(TypedDict):
    """One thing that was done to a resource."""

    at: float
    action: str


class Outcome(TypedDict):
    """How one resource ended, or why that could not be proved."""

    kind: str
    name: str
    count: int
    step: str | None
    host: str
    state: State
    ended_by: EndedBy | None
    detail: str | None
    events: list[Event]


class _SparedAdditions(TypedDict, total=False):
    command: str
    """What the user can run to end it."""
    directory: str | None
    """The step's directory that it uses, which therefore stays."""


class Spared(_SparedAdditions):
    """Something that was left running, on purpose or for want of a proof."""

    kind: str
    name: str
    step: str | None
    host: str
    why: str


class DirectoryProof(TypedDict):
    """What `prune` compares, to be sure that a path still leads to what the run kept."""

    inode: int
    unchanged_since: float


class _KeptAdditions(TypedDict, total=False):
    is_remainder: bool
    """Present if part of it had already been moved to `--outdir`."""


class KeptOutput(_KeptAdditions):
    """A step's output directory that was left on disk. Only the run's own have a `proof`."""

    path: str
    step: str | None
    host: str | None
    finished: bool
    bytes: int | None
    in_cache: bool
    proof: DirectoryProof | None


class TornOutput(TypedDict):
    """A file or directory in `--outdir` whose delivery from `source` was cut short.

    `whole` names the field that has a whole copy. If neither has, each file is in one of the two.
    `source` is None if it is gone, or is no single place.
    """

    path: str
    source: str | None
    whole: Literal["source", "path"] | None


class _RowAdditions(TypedDict, total=False):
    directories: list[str]
    """The step's `own_directories`. Absent if it ran in a container."""


class StepRow(_RowAdditions):
    """How one of the user's steps went. `detail` is why we stopped it, or why the runner failed it.

    A figure is None where it is unknown, or would mislead.
    """

    name: str
    host: str
    started: float
    seconds: float
    state: StepState
    detail: str | None
    exit_status: int | None
    signal: int | None
    cpu: float | None
    peak_memory: int | None


class _FindingsAdditions(TypedDict, total=False):
    steps: list[StepRow]
    steps_left_out: dict[str, int]
    kept_outputs: list[KeptOutput]
    torn_outputs: list[TornOutput]


class FindingsRecord(_FindingsAdditions):
    """What the teardown of a step, a Toil job or a run found. `kept` has only the paths."""

    resources: list[Outcome]
    spared: list[Spared]
    kept: list[str]


class Acknowledgement(TypedDict):
    """What became of one Toil job in a cancel."""

    job: str
    host: str | None
    state: JobState


class JobId(TypedDict):
    """The batch job that a run is in."""

    scheduler: str
    id: str


class _HeadingAdditions(TypedDict, total=False):
    job: JobId | None
    cache: str | None
    user: str | None
    directory: str | None
    only_processes: bool
    """The runner ran unpatched, so nothing is known of its containers and batch jobs."""


class RunHeading(_HeadingAdditions):
    """The fields by which a user knows a run, in the registry and in its report."""

    id: str
    name: str
    host: str
    started: float
    job_store: str | None
    leader: str | None


class ReportedRun(RunHeading):
    """The `run` field of a report."""

    ended: float


class _Resumable(TypedDict, total=False):
    resume: str | None


class _ReportAdditions(_Resumable, total=False):
    exit_status: int | None


class _Reaped(TypedDict, total=False):
    reaped: float
    """When the teardown began, if that was after the death of all the run's own processes."""


class ReportRecord(FindingsRecord, _ReportAdditions, _Reaped):
    """A whole report. docs/internals/formats.md describes it for users."""

    version: int
    run: ReportedRun
    cause: TimedCause
    unconfirmed: list[Outcome]
    acknowledgements: list[Acknowledgement]


class PrunedRecord(TypedDict):
    """`pruned/RUN.HOST.json`."""

    paths: list[str]


# The registry.


class HostIdentity(TypedDict):
    """The host, boot and pid namespace within which a pid and a start time mean something."""

    host: str
    boot: str
    namespace: str


class RunOwner(HostIdentity):
    """Enough to tell whether a run's runner still lives."""

    owner: StoredIdentity


class _RunInfoAdditions(TypedDict, total=False):
    shared: str | None
    """The directory in which it keeps a record for other hosts."""
    has_begun: bool
    """False while a runner's command has run nothing, as under `--help` or `--validate`."""


class RunInfo(RunHeading, RunOwner, _ReportAdditions, _RunInfoAdditions):
    """What the runner knows of its run. `resume` tells the user how to go on after a cancel."""

    grace: float
    is_whole_process: bool
    report: str | None


class _RunRecordAdditions(_Reaped, total=False):
    helper_mark: int | None
    """The mark of the commands that the warden and the keepers run, such as an engine's client."""


class RunRecord(RunInfo, _RunRecordAdditions):
    """`run.json`. `settled` is when a teardown last ended with something still to do."""

    warden: StoredIdentity
    cause: TimedCause | None
    settled: float | None


class QueuedStep(TypedDict):
    """One of Toil's batch jobs. It has no `id` while it is being submitted."""

    scheduler: str
    id: str | None
    step: str | None


class LiveRun(RunHeading, RunOwner):
    """`runs/RUN.json` in the shared directory. `running` names the first few steps that are."""

    warden: StoredIdentity
    allowance: float
    state: Literal["live", "stopped", "cancelling"]
    finished_steps: int
    running: list[str]
    batch_jobs: list[QueuedStep]


class EngineIdentity(TypedDict):
    """`id` is a checksum of what an engine says of itself: Docker's id, or Podman's store.

    The flavour "podman-service" is Podman behind Docker's own client.
    """

    id: str
    flavour: Flavour


class _EngineAdditions(TypedDict, total=False):
    holder: EngineIdentity
    context: str
    may_be_elsewhere: bool


class EngineRecord(_EngineAdditions):
    """How to reach an engine again, and how to tell that it is the same one.

    `site` is its endpoint fingerprint, which counts only where no `holder` is known. `context` is
    the Docker context that the client's configuration file selected. `may_be_elsewhere` says that
    this context may have changed since the client chose its engine.
    """

    engine: Argv
    site: str


class ContainerRecord(EngineRecord):
    """A container that we named and labelled before the runner started it.

    `wrapped` says that PID 1 is Toil's shell.
    """

    name: str | None
    label: str
    keep: bool
    wrapped: bool


class TimeSpan(TypedDict):
    """In seconds since the epoch."""

    since: float
    until: float


class NoticeRecord(TimeSpan):
    """A step's grace period, and how far its notify signals have got.

    The `waiting` processes get theirs when the `handlers` above them have gone.
    """

    notified: list[StoredIdentity]
    waiting: list[StoredIdentity]
    handlers: list[StoredIdentity]


class _AdoptedAdditions(TypedDict, total=False):
    projects: list[str]
    pods: list[str]
    lifetime: TimeSpan


class AdoptedRecord(EngineRecord, _AdoptedAdditions):
    """What one engine client of a tool is proved to have made.

    `unjudged` is when the client may have made a container that the engine has not yet shown us.
    The networks that the Compose `projects` gained in the client's `lifetime` are the client's too,
    and so are those of its containers' `pods` that were made then.
    """

    containers: list[str]
    networks: list[str]
    unjudged: TimeSpan | None


class ExecClient(TypedDict):
    """When the client started, and a short checksum of each tail of its operands.

    The command itself may hold a secret, and 16 bits of it give nothing away.
    """

    born: float
    tails: list[int]


class _ExecAdditions(TypedDict, total=False):
    client: ExecClient
    """Present if the `sessions` were found in that client's own memory."""
    notice: NoticeRecord


class ExecRecord(EngineRecord, _ExecAdditions):
    """A command that a step runs in a container that is not the step's.

    `sessions` are the engine's ids of what may be that command. Only `processes` are proved.
    """

    container: str | None
    sessions: list[str]
    processes: list[StoredIdentity]


class BuildRecord(EngineRecord):
    """An image build that was running when its step began to end.

    If it `is_local`, it is Podman's, and `containers` are proved. Otherwise they are the beginnings
    of the ids that Docker's client had printed.
    """

    is_local: bool
    containers: list[str]
    lifetime: TimeSpan


class SubmissionRecord(TypedDict):
    """An `sbatch` that was running when its step began to end.

    `printed` has the job's id. In an earlier release it held mere guesses, unless it `is_certain`.
    `commands` is the directory of Slurm's commands, and `site` the cluster's endpoint fingerprint.
    """

    commands: str
    site: str
    cluster: str | None
    client: StoredIdentity
    session: int
    lifetime: TimeSpan
    printed: list[str]
    is_certain: bool


class LaunchRecord(TypedDict):
    """An `srun` or `salloc` that was running when its step began to end.

    `identity` is what its cluster says that it is. `job` is the one that it is proved to have made.
    `candidates` are the jobs that may have been that one while it lived, once Slurm has been asked.
    """

    program: str
    commands: str
    site: str
    identity: str | None
    cluster: str | None
    client: StoredIdentity
    host: str
    session: int
    lifetime: TimeSpan
    makes_a_job: bool
    job: str | None
    candidates: list[str] | None
    is_notified: bool


class SharedMemoryRecord(TypedDict):
    """A System V segment by its id. An earlier release also stored files, each with a `name`."""

    name: str | None
    id: int
    made: float


class HandedOver(TypedDict):
    """Work that a running client has elsewhere. `host` is None if its command does not say."""

    kind: str
    name: str
    host: str | None


class TeardownCommand(TypedDict):
    """The `teardown` field of a step's hint."""

    argv: Argv
    timeout: float


class _StepAdditions(TypedDict, total=False):
    has_fixed_grace: bool
    group: int | None
    mark: int | None
    session: int | None
    """The session that it began in. None if a shared daemon is in that one too."""
    own_directories: list[str]
    """The real paths of those that were made for it alone. A tie to one of them is proof."""
    variables: dict[str, str]
    """A checksum of each of the tool's variables that selects an engine or a scheduler."""


class _FoundAtTeardown(TypedDict, total=False):
    notice: NoticeRecord
    daemons: list[StoredIdentity]
    """The shared daemons that were seen among its processes."""
    handed_over: list[HandedOver]
    """As of the last look. Ctrl-C can end such a client before the teardown has seen it."""
    was_asking: bool
    """A client that detaches was cut off, and its request may yet reach the engine or scheduler."""
    execs: list[ExecRecord]
    builds: list[BuildRecord]
    submissions: list[SubmissionRecord]
    launches: list[LaunchRecord]
    shared_memory: list[SharedMemoryRecord]
    """Present, even if empty, once it is known that the step may not keep any."""
    running_teardown: str
    """The program of the teardown command, from just before its start until its end."""


class StepRecord(_StepAdditions, _FoundAtTeardown):
    """All that another process needs to end a step. The first of `processes` is its command."""

    id: int
    name: str
    program: str
    role: Role
    started: float
    directory: str | None
    grace: float
    signal: str | None
    linger: float
    spare: list[str]
    launcher: str | None
    processes: list[StoredIdentity]
    container: ContainerRecord | None
    adopted: list[AdoptedRecord]
    teardown: TeardownCommand | None


class KeeperEntry(TypedDict):
    """`keeper-N.json`. It has `findings` once a teardown of its step has ended."""

    keeper: StoredIdentity
    step: StepRecord | None
    findings: FindingsRecord | None


class ResourceRecord(TypedDict):
    """What the records of all registered resources have in common."""

    kind: str


class ResourceEntry(TypedDict):
    """`resource-KEY.json`."""

    resource: ResourceRecord


class SampledStep(TypedDict):
    """The processes that the runner last saw in one step."""

    id: int
    processes: list[StoredIdentity]


class SampleEntry(TypedDict):
    """`seen.json`."""

    steps: list[SampledStep]


class CancelRequest(TypedDict):
    """`cancel.json`, which the warden reads when it gets SIGURG."""

    grace: float | None
