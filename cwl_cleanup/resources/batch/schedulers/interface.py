"""What a scheduler must provide. The leader labels its submissions; the warden and `reap` ask."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from ....core.loop import Deadline
from ....system.reactor import Reactor


class SchedulerError(Exception):
    """The scheduler gave no usable answer. It may give one when it is asked again."""


class QueuedJob(NamedTuple):
    """One entry of a scheduler's listing. A job is "ending" while its node tidies up."""

    id: str
    state: Literal["waiting", "running", "ending"]
    name: str
    label: str | None
    submitted: float | None
    cluster: str | None = None


class Query(NamedTuple):
    """Which jobs a listing must not leave out. `names` are those of jobs with no known id."""

    address: Sequence[str]
    ids: Sequence[str]
    names: Sequence[str]


class Submission(NamedTuple):
    """What Toil is to submit, and how that job can be known again."""

    request: Any
    name: str | None
    is_labelled: bool
    address: list[str]
    """What leads the scheduler's other commands to the same cluster."""


class Place(TypedDict):
    """Where a job runs. `options` let another job be submitted to the same node."""

    scheduler: str
    job: str
    node: str
    options: list[str]


class Way(NamedTuple):
    """One way to submit a follow-up job. Only the first command is always there."""

    submit: list[str]
    trial: Sequence[str] = ()
    """It submits nothing, and fails unless one more such job would be accepted and could start."""
    timer: Sequence[str] = ()
    """It submits the same work for a set time, in case the job is requeued and so does not end."""


class FollowUps(ABC):
    """The commands for a small job that runs a script on the node of another job."""

    submit_limit: str
    """The pattern of the error by which it refuses a job because the user has too many."""

    @abstractmethod
    def place(self, environ: Mapping[str, str]) -> Place | None:
        """The job whose environment this is, if it is this scheduler's."""

    def questions(self, place: Place) -> list[list[str]]:
        """The commands whose output `ways` needs. An empty or failed one answers nothing."""
        return []

    @abstractmethod
    def ways(
        self, place: Place, answers: Sequence[str], name: str, script: str, waits: bool
    ) -> list[Way]:
        """To be tried in turn. If it `waits`, it starts only when the job in `place` has ended."""

    def timer_name(self, name: str) -> str:
        """That of the timer of the follow-up job with this name."""
        return f"{name}-timer"

    def delayed(self, timer: Sequence[str], delay: int) -> list[str]:
        """A way's `timer`, set for that many seconds from now."""
        raise NotImplementedError

    def postponement(self, place: Place, printed: str, delay: int) -> list[str]:
        """What sets the timer anew, given what its submit command has printed."""
        raise NotImplementedError

    @abstractmethod
    def withdrawal(self, options: Sequence[str], name: str) -> list[str]:
        """What removes the jobs of that name, from the cluster that these submit options select."""


class Scheduler(ABC):
    """Lists and cancels jobs. An id is a text that only it interprets.

    Its coroutines run on an event loop, so they must not block: they use `reactor.call`.
    `tests/resources/schedulers/test_scheduler_contract.py` checks these rules.
    """

    toil_batch_system: str
    """The name of the class through which Toil submits to it."""
    cancel_action: str
    """The report's word for `cancel`."""
    variables: tuple[str, ...]
    """The environment variables that select the cluster.

    Records store a checksum of their values. Changing a released list, or its order, would leave
    the older records unconfirmed for ever.
    """
    follow_ups: FollowUps | None = None
    listing_lags_by = 0.0
    """For so long after its submission, a job may be missing from the listing."""
    description_command: tuple[str, ...] = ()
    """The command by which a cluster says what it is, if there is one."""

    async def describe_cluster(self, reactor: Reactor, deadline: Deadline) -> str:
        """The output of `description_command`, which is empty if that fails."""
        return ""

    def identity_in(self, description: str) -> str | None:
        """What tells that cluster from any other, in words that a user would know."""
        return None

    def defaults_set_in_jobs(self, description: str) -> dict[str, str]:
        """Those of `variables` that it puts into each job, with their default values."""
        return {}

    def label(self, request: Any, label: str) -> Submission:
        """Add the label to what Toil has prepared, unless that would replace a user's value."""
        return Submission(request, None, False, [])

    def is_id(self, text: str) -> bool:
        """Whether a listing could show a job by this id. If not, its absence proves nothing."""
        return True

    def id_key(self, text: str) -> str:
        """The part of an id that the submit command and the listing both give."""
        return text

    @abstractmethod
    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        """The unfinished jobs that the query asks for, and maybe more. Raises if it cannot tell."""

    @abstractmethod
    async def cancel(
        self,
        jobs: Sequence[QueuedJob],
        address: Sequence[str],
        reactor: Reactor,
        deadline: Deadline,
    ) -> None:
        """Ask for these jobs, and no others, to end.

        Raises unless it has accepted that for each. One that has finished is no error.
        """
