"""Everything that differs between operating systems, documented once. Every process uses it.

No method blocks, unless it says so.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, NamedTuple, Protocol

from ..core.loop import Deadline
from ..core.messages import Handles, ProcessAttributes, ProcessScan
from ..core.records import HostIdentity

Identity = tuple[int, int]
Child = subprocess.Popen[bytes]

SENT, GONE, DENIED = "sent", "gone", "denied"
TERMINAL_STOPS = frozenset({"SIGTTIN", "SIGTTOU"})
"""What stops a process that uses the terminal from the background."""


class Process(NamedTuple):
    """One look at a live process. A zombie is not live: it holds nothing and cannot be ended."""

    pid: int
    start: int
    parent: int
    group: int
    name: str
    cpu: float
    memory: int
    stopped_by: str | None = None
    """Set while it is stopped: to the signal's name, where the platform tells."""
    is_active: bool = False
    """It was running, or waiting for a CPU or a disk."""
    session: int = 0
    caught: int = 0
    """A bit for each signal that it handles or blocks, where the platform tells."""
    ignored: int = 0

    @property
    def identity(self) -> Identity:
        """What names this process and no other, even after its pid is reused."""
        return self.pid, self.start

    def catches(self, name: str) -> bool:
        """Whether it has a handler for the signal, or has blocked it in order to wait for it."""
        return bool(self.caught >> (signal.Signals[name] - 1) & 1) and not self.ignores(name)

    def ignores(self, name: str) -> bool:
        """Whether the kernel would drop the signal."""
        return bool(self.ignored >> (signal.Signals[name] - 1) & 1)


class Pipe(NamedTuple):
    """One end of a pipe that a process holds. Both ends have the same `inode`."""

    fd: int
    inode: int
    is_written: bool


class Usage(NamedTuple):
    """What reaped processes used: their seconds of CPU, and the bytes that the largest held."""

    cpu: float = 0.0
    peak_memory: int = 0


class ChildChange(NamedTuple):
    """A child has exited with `status`, or has been stopped by the signal `stopped_by`."""

    pid: int
    status: int | None
    stopped_by: str | None
    usage: Usage


class Result(NamedTuple):
    """How a helper command ended. `errors` is the end of its stderr."""

    status: int
    output: str
    errors: str


class EventLoop(Protocol):
    """What a back end needs of the `Reactor`, which documents these and imports the back end."""

    helpers: set[int]

    def after(self, seconds: float) -> Deadline: ...
    def receive_signals(self, callback: Callable[[str], None]) -> None: ...
    def wake(self, name: str | None = None) -> None: ...
    def reap(self) -> None: ...
    def start_child(self, argv: Sequence[Any], **popen: Any) -> Child: ...
    async def call(
        self, argv: Sequence[str], deadline: Deadline, env: Mapping[str, str] | None = None
    ) -> Result: ...


class Traces(NamedTuple):
    """What the registry holds by which to find a step's processes without its keeper."""

    known: Sequence[Sequence[int]]
    group: int | None = None
    mark: int | None = None
    since: int = 0
    """No process with an earlier start time is the step's."""


class Inheritance:
    """What the warden's trees share, so that each orphan of a dead keeper is in only one."""

    def __init__(self, is_complete: Callable[[], bool]) -> None:
        """`is_complete` says that every keeper that has died has its tree here."""
        self.is_complete = is_complete
        self.trees: list[Tree] = []
        self.has_strangers = False
        """Whether some of the warden's children may be a spared daemon's, and no step's."""


class Tree(ABC):
    """One step's processes."""

    track_every = math.inf
    """If finite, `members` must be called this often, or the tree loses sight of new ones."""
    group: int | None = None
    """The process group that `spawn` made."""

    @abstractmethod
    def spawn(self, argv: Sequence[Any], mark: int | None, own_group: bool, **popen: Any) -> Child:
        """Start a process in the tree: in a new process group, or else in the caller's."""

    @abstractmethod
    def members(self, thorough: bool = False) -> list[Process]:
        """Parents before children. Unless `thorough`, this may build on an earlier look."""

    @abstractmethod
    def is_empty(self) -> bool:
        """The best proof that the platform has."""

    def has_neighbours(self) -> bool:
        """Whether `is_empty` also counts processes that are not members."""
        return False

    @abstractmethod
    async def notify(self, targets: list[Process], others: list[Process], name: str) -> str:
        """Send the named signal once to each target and to no other. Says what was sent."""

    def notify_running(self, targets: list[Process], others: list[Process], name: str) -> None:
        """`notify` for targets of which none is stopped. Only a forked keeper's tree has it."""
        raise NotImplementedError

    def was_notified_with_group(self, process: Process) -> bool:
        """Whether `notify` has reached it, perhaps without having it among its targets."""
        return False

    @abstractmethod
    def kill(self, targets: list[Process], others: list[Process]) -> list[Process]:
        """Returns those that we were not allowed to kill."""

    def prime(self, scan: ProcessScan) -> None:  # noqa: B027
        """Accept the warden's look at the process table, which saves each keeper its own."""

    def close(self) -> None:  # noqa: B027
        """Release what the tree holds."""


class Platform(ABC):
    """One operating system's back end."""

    name: str
    guarantee: str
    """What `doctor` tells the user."""
    cancel_signals: tuple[signal.Signals, ...]
    can_fork = False
    """Whether keepers are processes. If not, they are tasks in the warden."""
    adopts_orphans = False
    """Whether a keeper finds a step's processes without the help of their process group."""
    hides_processes = False
    """Whether `processes` may omit some of this user's."""
    warning: str | None = None
    """What every run should be told about this host."""

    # Looking at processes.

    @abstractmethod
    def process(self, pid: int) -> Process | None:
        """None if it is gone, a zombie, or hidden from us."""

    @abstractmethod
    def processes(self) -> list[Process]:
        """Every live process that we can see. It is not one instant's picture."""

    @abstractmethod
    def command_line(self, process: Process) -> list[str]:
        """Empty if it is gone or hidden from us."""

    @abstractmethod
    def started_at(self, process: Process) -> float:
        """In seconds since the epoch."""

    @abstractmethod
    def surroundings(self, process: Process) -> tuple[dict[str, str], str] | None:
        """Its environment and working directory."""

    @abstractmethod
    def files_open_for_writing(self, process: Process) -> list[str]:
        """Their paths; none if it is gone or hidden from us."""

    def executable(self, process: Process) -> str | None:
        """The path of its program's file, where that is known."""
        return None

    def pipes(self, process: Process) -> list[Pipe]:
        """The pipes with no name that it holds, where those are known."""
        return []

    def listens_at(self, process: Process | None = None) -> list[str]:
        """The addresses of the Unix sockets that it, or else anyone, is known to listen on."""
        return []

    def may_have_forked(self, process: Process) -> bool:
        """False only if the kernel's records show that it has never had a child."""
        return True

    def memory_holds(self, process: Process, needles: list[bytes], span: int) -> set[bytes] | None:
        """Each needle in its writable memory, with the next `span` bytes; None if it is hidden."""
        return None

    def newest_pid(self) -> int | None:
        """The pid given out last, where pids are given out in order."""
        return None

    def find(self, identity: Sequence[int]) -> Process | None:
        """The process, unless it is gone or its pid has passed to another."""
        process = self.process(identity[0])
        return process if process and process.start == identity[1] else None

    def open_exit_watch(self, process: Process) -> int | None:
        """A descriptor that is readable once the process exits, if there is such a thing."""
        return None

    # Acting on processes.

    @abstractmethod
    def send_signal(self, process: Process, name: str, group: bool = False) -> str:
        """The one way that a signal reaches another process. Returns SENT, GONE or DENIED.

        It checks the identity first, and denies pids and groups 0 and 1. Every back end knows
        SIGKILL, SIGCONT, SIGURG (a warden reads its cancel request) and SIGALRM (it hurries).
        """

    def die_by(self, number: int) -> None:  # noqa: B027
        """End this process by the signal, from any thread. Returns if that cannot be done."""

    @abstractmethod
    def start(self, argv: Sequence[Any], group: int | None = 0, **popen: Any) -> Child:
        """`Popen`, in that process group. 0 is a new one that it leads, and None is ours."""

    def new_mark(self) -> int | None:
        """In the runner: a number that a step's descendants will all carry, where there is one."""
        return None

    def is_nested(self) -> bool:
        """Whether this process carries the mark of another run's step."""
        return False

    def take_stuck_signals(self, on_taken: Callable[[], None]) -> None:
        """Let the signals that cancel be handled on this thread too. It may block for ever.

        The kernel gives a signal to the main thread, even if that is in a call to a hung file
        system which only a fatal signal can end. The handler would not run until the call returned.
        """
        return

    def marking(self, mark: int | None) -> contextlib.AbstractContextManager[None]:
        """What this process starts meanwhile carries the mark."""
        return contextlib.nullcontext()

    def has_mark(self, process: Process, mark: int) -> bool:
        """Whether it carries the mark, and is this user's."""
        return False

    @abstractmethod
    def new_tree(self, reactor: EventLoop) -> Tree:
        """An empty tree, for the calling keeper's next step."""

    @abstractmethod
    def orphaned_tree(self, reactor: EventLoop, traces: Traces) -> Tree:
        """What can still be found of a step whose keeper is dead."""

    def inherited_tree(self, reactor: EventLoop, traces: Traces, inheritance: Inheritance) -> Tree:
        """The same for that keeper's warden, which may have inherited the step's processes."""
        return self.orphaned_tree(reactor, traces)

    # Being a warden or a keeper.

    @abstractmethod
    def python(self) -> list[str]:
        """The command for an interpreter like this one that the environment cannot influence."""

    def limits_memory(self) -> bool:
        """Whether memory that this process only reserves counts against a limit."""
        return False

    def share_one_heap(self) -> None:
        """From now on, the C library reserves no memory for each new thread's allocations."""
        return

    def shielded(self) -> AbstractContextManager[None]:
        """A process that this thread starts meanwhile survives our signals until its `become`."""
        return nullcontext()

    @abstractmethod
    def start_warden(
        self, argv: list[str], sockets: list[socket.socket], inherit: list[int], errors: IO[bytes]
    ) -> Child:
        """Start it, detached from our signals and our standard streams."""

    @abstractmethod
    def warden_sockets(self, arguments: Sequence[str]) -> list[socket.socket]:
        """In the warden: the sockets that `start_warden` was given."""

    @abstractmethod
    def become(self, role: str, reactor: EventLoop, on_signal: Callable[[str], None]) -> None:
        """Set this process up as a warden or keeper, and pass on the signals that it gets."""

    @abstractmethod
    def watch_child(self, child: Child, wake: Callable[[], None]) -> None:
        """See to it that the reactor wakes when the child exits."""

    def reap(self) -> Iterator[ChildChange]:
        """Collect each child that has exited or stopped."""
        return iter(())

    def has_children(self) -> bool:
        """The kernel's word on whether this process has a child, where orphans come to it."""
        return False

    def locate(self, program: str) -> str | None:
        """In the runner: the program's path, if a keeper's own search could come out otherwise."""
        return None

    def original_environment(self) -> dict[str, str]:
        """This process's environment, without what Python itself added at start-up."""
        return dict(os.environ)

    def close_files_except(self, wanted: Sequence[int]) -> None:
        """For a child that was just forked."""
        raise NotImplementedError

    def inheritable_files(self) -> list[int]:
        """The descriptors beyond the standard three that a command run in our place would have."""
        return []

    def process_attributes(self) -> ProcessAttributes:
        """What a child started by this thread would inherit, besides environment and files."""
        return {}

    def adopt_attributes(self, attributes: ProcessAttributes) -> None:  # noqa: B027
        """Take on a runner's attributes, so that the steps inherit them."""

    @abstractmethod
    def send_files(self, sock: socket.socket, data: memoryview, files: Sequence[int]) -> int:
        """One `send`, with copies of the descriptors attached. Returns how much was written."""

    @abstractmethod
    def receive_files(self, sock: socket.socket, size: int) -> tuple[bytes, list[int]]:
        """One `recv`, and the descriptors that came with it."""

    def has_lost_its_reader(self, fd: int) -> bool:
        """Whether it is a pipe that nobody can read any more."""
        return False

    def as_popen_handle(self, fd: int) -> int:
        """The form in which `Popen` holds a child's standard stream."""
        return fd

    def name_files(self, files: Sequence[int]) -> Handles | None:
        """Where a socket cannot carry descriptors: what `fetch_files` needs to copy them."""
        return None

    def fetch_files(self, names: Handles) -> list[int]:
        """In the warden: copies of the handles that `name_files` named."""
        return []

    @abstractmethod
    def scratch_file(self) -> IO[bytes]:
        """A file with no name."""

    # The registry.

    @abstractmethod
    def host_identity(self) -> HostIdentity:
        """The host, boot and pid namespace within which an identity means something."""

    @abstractmethod
    def user(self) -> str:
        """The user's numeric id, or on Windows the security identifier."""

    @abstractmethod
    def registry_root(self) -> str:
        """Where this user's registry is by default."""

    @abstractmethod
    def check_private(self, directory: str) -> str | None:
        """Why someone else could tamper with the directory, if they could."""

    def keep_from_ageing(self, directory: str) -> None:  # noqa: B027
        """For as long as this process lives, keep the system's cleaner of /tmp out of it."""

    @abstractmethod
    def lock(self, fd: int, wait: bool) -> bool:
        """Lock the file until every copy of the descriptor is closed. With `wait`, it blocks."""
