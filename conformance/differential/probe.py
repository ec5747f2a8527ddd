"""The probe tool: it writes what its process can observe to probe.json, one value for each key.

    probe.py STATUS

It runs as a script, with the standard library alone. Python changes some signal dispositions as it
starts, so STATUS is the /proc/self/status of `cat`, run as the step before. A value that would
differ between two stock runs, such as a pid, is recorded as a relation to another.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import platform
import resource
import signal
import stat
import sys
import termios
from collections.abc import Callable, Iterator
from pathlib import Path

Handler = signal.Handlers | Callable[[int, object], None]
Facts = Iterator[tuple[str, object]]

_SELF = Path("/proc/self")
_RUNNERS = {"cwltool", "toil-cwl-runner", "_toil_worker"}
_STATUS_FIELDS = (
    *("Umask", "Uid", "Gid", "Groups", "TracerPid", "SigPnd", "ShdPnd", "SigBlk", "SigIgn"),
    *("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs", "Seccomp", "THP_enabled"),
    *("Cpus_allowed_list", "Mems_allowed_list"),
)
_PROC_FILES = (
    *("oom_score_adj", "cgroup", "personality", "timerslack_ns", "coredump_filter"),
    *("loginuid", "sessionid", "attr/current", "uid_map", "gid_map"),
)
_IOPRIO_GET = {"x86_64": 252, "aarch64": 31, "riscv64": 31, "ppc64le": 274, "s390x": 283}
_PR_GET = {"parent_death_signal": 2, "subreaper": 37}
_TERMINAL_PATIENCE = 30


class Interrupted(Exception):
    """A signal arrived during a call."""


def attempt(call: Callable[..., object], *arguments: object) -> object:
    """The call's result, "ok" if it has none, or the name of what stopped it."""
    try:
        result = call(*arguments)
    except (OSError, termios.error) as error:
        return errno.errorcode[error.args[0]]
    except Interrupted as error:
        return str(error)
    return "ok" if result is None else result


def environment() -> Facts:
    # Python may add LC_CTYPE to os.environ, and this is the block that it was given.
    entries = os.fsdecode((_SELF / "environ").read_bytes()).split("\0")[:-1]
    pairs = [entry.partition("=") for entry in entries]
    yield "environment_order", [name for name, _, _ in pairs]
    yield from ((f"environment.{name}", value) for name, _, value in pairs)


def paths(staged: str) -> Facts:
    places = {name: os.environ[name] for name in ("TMPDIR", "HOME")}
    for name, path in {**places, "cwd": os.getcwd(), "input": staged}.items():
        yield f"path.{name}.length", len(path)
        yield f"path.{name}.resolved_length", len(os.path.realpath(path))
        yield f"path.{name}.mode", stat.filemode(os.lstat(path).st_mode)
        yield f"path.{name}.parent_mode", stat.filemode(Path(path).parent.stat().st_mode)
        yield f"path.{name}.contents", attempt(lambda path: sorted(os.listdir(path)), path)


def descriptors() -> Facts:
    # The listing's own descriptor has been closed by the time that the links are tested.
    numbers = sorted(int(n) for n in os.listdir(_SELF / "fd") if (_SELF / "fd" / n).is_symlink())
    yield "descriptors", numbers
    for number in numbers:
        yield f"descriptor.{number}.mode", stat.filemode(os.fstat(number).st_mode)
        yield f"descriptor.{number}.flags", oct(fcntl.fcntl(number, fcntl.F_GETFL))
        yield f"descriptor.{number}.is_terminal", os.isatty(number)
        yield (
            f"descriptor.{number}.same_as",
            [n for n in numbers if os.path.sameopenfile(n, number)],
        )
    yield "stdin", attempt(lambda: os.read(0, 100).decode())


def status(staged: str) -> Facts:
    for prefix, file in ("status", _SELF / "status"), ("first_step.status", Path(staged)):
        fields = dict(line.split(":", 1) for line in file.read_text().splitlines())
        yield from ((f"{prefix}.{name}", fields.get(name, "").split()) for name in _STATUS_FIELDS)


def attributes() -> Facts:
    for name in dir(resource):
        if name.startswith("RLIMIT_"):
            yield f"limit.{name}", resource.getrlimit(getattr(resource, name))
    soft, hard = resource.getrlimit(10)  # Python has no name for RLIMIT_LOCKS.
    yield "limit.locks.hard", hard
    yield "limit.locks.soft_is_hard", soft == hard
    for name in _PROC_FILES:
        yield f"proc.{name}", attempt((_SELF / name).read_text)
    for link in (_SELF / "ns").iterdir():
        yield f"namespace.{link.name}", attempt(os.readlink, link)
    for name in ("ITIMER_REAL", "ITIMER_VIRTUAL", "ITIMER_PROF"):
        yield f"timer.{name}", signal.getitimer(getattr(signal, name))
    yield "root", os.readlink(_SELF / "root")
    yield "priority", os.getpriority(os.PRIO_PROCESS, 0)
    yield "scheduler", [os.sched_getscheduler(0), os.sched_getparam(0).sched_priority]
    yield "children", attempt(os.waitpid, -1, os.WNOHANG)
    yield "children_have_used_cpu", any(os.times()[2:4])
    libc = ctypes.CDLL(None)
    if call := _IOPRIO_GET.get(platform.machine()):
        yield "io_priority", libc.syscall(call, 1, 0)
    for name, option in _PR_GET.items():
        value = ctypes.c_int()
        yield name, [libc.prctl(option, ctypes.byref(value), 0, 0, 0), value.value]


def _kind(pid: int) -> str:
    name = Path(f"/proc/{pid}/comm").read_text().strip()
    if name == "cwl-keeper":
        return "keeper"
    words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    return "runner" if _RUNNERS & set(map(os.path.basename, words)) else name


def _has_runner(membership: Callable[[int], int]) -> bool:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if membership(pid) == membership(0) and _kind(pid) == "runner":
                return True
    return False


def relatives() -> Facts:
    yield "parent", _kind(os.getppid())
    for name, membership in ("group", os.getpgid), ("session", os.getsid):
        yield f"{name}.is_led_by_tool", membership(0) == os.getpid()
        yield f"{name}.has_runner", _has_runner(membership)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(signal.Signals(number).name)


def terminal() -> Facts:
    tty = attempt(os.open, "/dev/tty", os.O_RDWR)
    yield "terminal.open", "ok" if isinstance(tty, int) else tty
    if not isinstance(tty, int):
        return
    modes = termios.tcgetattr(tty)
    yield "terminal.modes", repr(modes)
    yield "terminal.size", list(os.get_terminal_size(tty))
    yield "terminal.in_foreground", os.tcgetpgrp(tty) == os.getpgrp()
    # Ignoring goes first: it sends no signal, so it cannot win the terminal for the other ways.
    ways: dict[str, Handler] = {
        "ignores": signal.SIG_IGN,
        "catches": _interrupt,
        "obeys": signal.SIG_DFL,
    }
    if os.environ.get("PROBE_IN_BACKGROUND"):
        ways = {"ignores": signal.SIG_IGN}  # The other two would stop the stock runner for good.
    signal.signal(signal.SIGALRM, _interrupt)
    for way, handler in ways.items():
        signal.signal(signal.SIGTTIN, handler)
        signal.signal(signal.SIGTTOU, handler)
        signal.alarm(_TERMINAL_PATIENCE)
        yield f"terminal.{way}.read", attempt(lambda: os.read(tty, 100).decode())
        yield f"terminal.{way}.set_modes", attempt(termios.tcsetattr, tty, termios.TCSANOW, modes)
        yield f"terminal.{way}.write", attempt(os.write, tty, b"written\n")
        signal.alarm(0)


def main(staged: str) -> None:
    groups = [descriptors(), environment(), paths(staged), status(staged), attributes()]
    facts = {key: value for group in [*groups, relatives(), terminal()] for key, value in group}
    # This goes last, because it gives up the group, the session and the terminal.
    facts["setsid"] = attempt(os.setsid)
    Path("probe.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(sys.argv[1])
