"""What the Linux and portable back ends share. Every process uses it."""

from __future__ import annotations

import array  # noqa: F401  # Newer Pythons import it at the first `recv_fds`; see `ctypes` below.
import contextlib
import ctypes  # Imported now, because a stuck thread may hold the import lock when `die_by` runs.
import fcntl
import itertools
import os
import resource
import select
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from ..core.cause import signal_name
from ..core.messages import MOST_LOCKS, ProcessAttributes
from .interface import DENIED, GONE, SENT, Child, ChildChange, EventLoop, Platform, Process, Usage
from .working_directory import working_directory

_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_CANCELS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SURVIVED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_NEEDED = (signal.SIGCHLD, signal.SIGURG, signal.SIGALRM)
HANDLED = (*_CANCELS, *_SURVIVED, *_NEEDED)
# Popen resets these for every child, and a keeper cannot do without SIGCHLD.
_NOT_HERITABLE = {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD, signal.SIGKILL, signal.SIGSTOP}
HERITABLE = sorted(map(int, signal.valid_signals() - _NOT_HERITABLE))


def _wake_only(number: int, frame: object) -> None:
    """The byte on the wake-up socket is all we need. Unlike SIG_IGN, children do not inherit it."""


@contextlib.contextmanager
def _forked_group() -> Iterator[int]:
    reader, writer = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            os.close(writer)
            os.read(reader, 1)
            os._exit(0)
    except OSError:
        os.close(writer)
        raise
    finally:
        os.close(reader)
    try:
        os.setpgid(pid, pid)
        yield pid
    finally:
        os.close(writer)
        os.waitpid(pid, 0)


class Posix(Platform):
    """Signals, process groups, descriptors and locks as POSIX has them."""

    cancel_signals = _CANCELS
    can_fork = True

    def send_signal(self, process: Process, name: str, group: bool = False) -> str:
        if (process.group if group else process.pid) <= 1:
            return DENIED
        try:
            self._deliver(process, signal.Signals[name], group)
        except ProcessLookupError:
            return GONE
        except PermissionError:
            return DENIED
        return SENT

    def _deliver(self, process: Process, number: int, group: bool) -> None:
        now = self.find(process.identity)
        # A group's id cannot pass to another while this member of it lives.
        if now is None or (group and now.group != process.group):
            raise ProcessLookupError
        os.kill(-process.group if group else process.pid, number)

    def die_by(self, number: int) -> None:
        try:
            signal.signal(number, signal.SIG_DFL)
        except ValueError:  # off the main thread
            ctypes.CDLL(None).signal(number, None)
        except OSError:
            pass  # KILL has no handler to remove
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)

    def start(self, argv: Sequence[Any], group: int | None = 0, **popen: Any) -> Child:
        if group is not None and sys.version_info >= (3, 11):
            popen["process_group"] = group
        elif group is not None:
            popen["preexec_fn"] = lambda: os.setpgid(0, group)
        return subprocess.Popen(argv, **popen)

    def new_group(self) -> contextlib.AbstractContextManager[int]:
        """A process group that a child can join meanwhile, and that then has no leader.

        A tool must not lead its group, because `setsid` is refused to a leader.
        """
        return _forked_group()

    def hidden_members(self, first: int, group: int | None, mark: int | None) -> list[Process]:
        """The step's processes that `processes` omits. `first` is its command's pid."""
        return []

    def python(self) -> list[str]:
        # A relocated Python cannot find its own library without PYTHONHOME, which -I would hide.
        needs_home = os.environ.get("PYTHONHOME") and not sys.flags.ignore_environment
        return [sys.executable, "-s" if needs_home else "-I", "-S", f"-Xutf8={sys.flags.utf8_mode}"]

    def limits_memory(self) -> bool:
        limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)

    @contextlib.contextmanager
    def shielded(self) -> Iterator[None]:
        # The child leaves our group itself, as preexec_fn is unsafe beside threads. Until it has
        # its handlers, the mask that it inherits holds back any signal that would kill it.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def start_warden(
        self, argv: list[str], sockets: list[socket.socket], inherit: list[int], errors: IO[bytes]
    ) -> Child:
        with self.shielded(), contextlib.ExitStack() as undo:
            numbers = [sock.fileno() for sock in sockets]
            for index, number in enumerate(numbers):
                if number <= 2:  # a standard stream was closed, and the socket took its number
                    numbers[index] = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3)
                    undo.callback(os.close, numbers[index])
            return subprocess.Popen(
                [*argv, *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                # It keeps no file system busy, unless this is a step's only way into the directory.
                cwd="/" if working_directory() else None,
                pass_fds=[*numbers, *inherit],
            )

    def warden_sockets(self, arguments: Sequence[str]) -> list[socket.socket]:
        # Python would otherwise ask the kernel for these, which a sandbox may refuse.
        kind = socket.AF_UNIX, socket.SOCK_STREAM, 0
        return [socket.socket(*kind, int(number)) for number in arguments]

    def become(self, role: str, reactor: EventLoop, on_signal: Callable[[str], None]) -> None:
        os.setpgid(0, 0)
        with contextlib.suppress(ValueError, OSError):  # a warden has a socket for every keeper
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        reactor.receive_signals(on_signal)
        for number in HANDLED:
            if number in _NEEDED or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _wake_only)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def watch_child(self, child: Child, wake: Callable[[], None]) -> None:
        if not callable(signal.getsignal(signal.SIGCHLD)):
            signal.signal(signal.SIGCHLD, _wake_only)
            wake()  # it may have exited already

    def reap(self) -> Iterator[ChildChange]:
        with contextlib.suppress(ChildProcessError):
            while (change := os.wait4(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status, used = change
                if os.WIFSTOPPED(status):
                    yield ChildChange(pid, None, signal_name(os.WSTOPSIG(status)), Usage())
                else:
                    usage = Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * _MAXRSS_UNIT)
                    yield ChildChange(pid, os.waitstatus_to_exitcode(status), None, usage)

    def original_environment(self) -> dict[str, str]:
        env, myself = dict(os.environ), self.process(os.getpid())
        if myself and (surroundings := self.surroundings(myself)):
            env.pop("LC_CTYPE", None)
            env.update(item for item in surroundings[0].items() if item[0] == "LC_CTYPE")
        return env

    def close_files_except(self, wanted: Sequence[int]) -> None:
        for low, high in itertools.pairwise([-1, *sorted(wanted), self._descriptors_end()]):
            if low + 1 < high:  # Some Pythons take an empty range at 0 for an endless one.
                os.closerange(low + 1, high)

    def _descriptors_end(self) -> int:
        return max(map(int, os.listdir("/dev/fd"))) + 1

    def inheritable_files(self) -> list[int]:
        found = []
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # the listing's own
                if fd > 2 and os.get_inheritable(fd):
                    found.append(fd)
        return found

    def process_attributes(self) -> ProcessAttributes:
        umask, ignored = self._umask_and_ignored_signals()
        # Where a sandbox refuses to tell, a step keeps what the warden inherited.
        nice, groups = None, []
        with contextlib.suppress(OSError):
            nice = os.getpriority(os.PRIO_PROCESS, 0)
        with contextlib.suppress(OSError):
            groups = os.getgroups()
        return {
            "umask": umask,
            "limits": [resource.getrlimit(limit) for limit in _LIMITS],
            "ignored": ignored,
            "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
            "nice": nice,
            "user": [os.getuid(), os.geteuid(), os.getgid(), os.getegid(), *groups],
        }

    def _umask_and_ignored_signals(self) -> tuple[int, list[int]]:
        mask = os.umask(0o077)  # another thread's new file may meet this value, so it is strict
        os.umask(mask)
        return mask, [number for number in HERITABLE if signal.getsignal(number) == signal.SIG_IGN]

    def adopt_attributes(self, attributes: ProcessAttributes) -> None:
        os.umask(attributes["umask"])
        for limit, (soft, hard) in zip(_LIMITS, attributes["limits"], strict=True):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(limit, (soft, hard))
        for number in HERITABLE:
            if number in attributes["ignored"]:
                signal.signal(number, signal.SIG_IGN)
            elif signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, _wake_only if number in HANDLED else signal.SIG_DFL)
        with contextlib.suppress(OSError):
            if attributes["nice"] is not None:
                os.setpriority(os.PRIO_PROCESS, 0, attributes["nice"])

    def send_files(self, sock: socket.socket, data: memoryview, files: Sequence[int]) -> int:
        return socket.send_fds(sock, [data], files) if files else sock.send(data)

    def receive_files(self, sock: socket.socket, size: int) -> tuple[bytes, list[int]]:
        return socket.recv_fds(sock, size, 3 + MOST_LOCKS)[:2]

    def has_lost_its_reader(self, fd: int) -> bool:
        poller = select.poll()
        poller.register(fd, select.POLLOUT)
        return any(events & select.POLLERR for _, events in poller.poll(0))

    def scratch_file(self) -> IO[bytes]:
        import tempfile

        return tempfile.TemporaryFile()

    def user(self) -> str:
        return str(os.geteuid())

    def registry_root(self) -> str:
        # Not TMPDIR, which schedulers move for each job; not /run/user or /dev/shm, which systemd
        # empties at logout while a workflow under nohup goes on.
        return f"/tmp/cwl-cleanup-{os.geteuid()}"

    def check_private(self, directory: str) -> str | None:
        status = os.lstat(directory)
        if stat.S_ISLNK(status.st_mode):
            return "is a link"
        if not stat.S_ISDIR(status.st_mode):
            return "is not a directory"
        if status.st_uid != os.geteuid():
            return f"belongs to another user (uid {status.st_uid})"
        if status.st_mode & 0o022:
            return "can be written by other users"
        return None

    def keep_from_ageing(self, directory: str) -> None:
        # systemd-tmpfiles passes over a directory that is locked. We never close the descriptor.
        with contextlib.suppress(OSError):
            fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)

    def lock(self, fd: int, wait: bool) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True
