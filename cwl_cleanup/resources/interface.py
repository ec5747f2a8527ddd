"""What each kind of resource must provide. A keeper, the warden and `reap` call it."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from ..core.loop import Deadline
from ..core.records import ReportRecord, ResourceRecord
from ..core.report import Findings
from ..core.states import Resource
from ..system.reactor import Reactor

R = TypeVar("R", bound=ResourceRecord)


class Phase(enum.IntEnum):
    """When a kind is ended. Each phase begins when the one before it is over."""

    WORK = enum.auto()
    """What runs. It ends side by side with the steps, and has the grace period."""
    SECRETS = enum.auto()
    """What must go even if something may still be running."""
    OUTPUTS = enum.auto()
    """What holds results. They are listed whatever may still be running."""
    STORAGE = enum.auto()
    """What running work may use. It waits for a later `reap` unless all work is proved gone."""
    LAST = enum.auto()
    """What needs the finished report."""


class TeardownContext(NamedTuple):
    """What a resource may use of the process that ends it."""

    reactor: Reactor
    """The clock, the waits, and `call` to run a command."""
    findings: Findings
    """What the run's teardown has found so far."""
    draft_report: Callable[[], ReportRecord]
    is_work_gone: Callable[[], bool] = lambda: False
    """Whether all that ran is proved gone. It has an answer once `Phase.WORK` is over."""
    can_wait_for_reap: Callable[[], bool] = lambda: True
    """Whether the records are on disk. If not, what has to stay must be named in the report."""
    recorded_at: Callable[[str], float | None] = lambda key: None
    """When the record with that key was last written, if that is known."""
    leader_has_asked: bool = False
    """Whether a live Toil leader is ending these resources, and has asked its workers itself."""


class ResourceKind(ABC, Generic[R]):
    """Turns the registry's records of one kind into resources that the state machine can end.

    An exception from a kind, or from one of its resources, leaves that resource unconfirmed and
    registered. `tests/resources/test_contract.py` checks every kind against these rules.
    """

    record_type: type[R]
    """A `TypedDict`. A record is validated against it before any method sees that record."""
    phase: Phase
    is_shown_by_ps = True
    is_tried_once = False
    """If set, the record is removed before the attempt, so that `reap` never repeats it."""

    @abstractmethod
    def load(self, records: Mapping[str, R], context: TeardownContext) -> Iterable[Resource]:
        """Resources whose `keys` cover the records. One may stand for many, to save calls.

        This must neither block nor end anything.
        """

    @abstractmethod
    def describe(self, record: R) -> str:
        """A few words for `ps` and `reap --dry-run`, from the record alone."""

    def must_wait_for_steps(self, record: R) -> bool:
        """Whether a step that is still running may yet change what there is to end."""
        return False

    def on_release(self, record: R) -> None:
        """Remove whatever exists only to support the record, which has left the registry.

        It may raise OSError.
        """


class Unprovable(Resource):
    """Something that we do not know how to end. It always ends up unconfirmed, with the reason."""

    def __init__(self, kind: str, name: str, keys: Collection[str], why: str) -> None:
        super().__init__(kind, name, keys)
        self.detail = why

    async def terminate(self, deadline: Deadline) -> None:
        pass

    async def wait_gone(self, deadline: Deadline) -> bool:
        return False


class StepResource(Resource):
    """One step's resource. It may come across things that it must leave, and has them named."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(kind, name)
        self.spared: dict[str, str] = {}
        """The reason for leaving each, by the name that the report gives it."""
