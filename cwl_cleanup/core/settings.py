"""Each setting has one name, spelled as a flag, a variable, an argument or a hint field.

Settings are read in the runner's process and in the commands. `KINDS` and `HELP` are read from the
annotations of `Settings`, so this module cannot use `from __future__ import annotations`.
"""

import os
import re
import signal
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, get_args

from .errors import CleanupError

TERMINAL_MULTIPLEXERS = ("tmux: server*", "SCREEN")
SHARED_DAEMONS = (
    *("ssh-agent", "gpg-agent", "ssh: * [[]mux]*"),
    *("podman pause", "catatonit -P"),
    *TERMINAL_MULTIPLEXERS,
)

_SECONDS_IN = {
    unit: seconds
    for units, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for unit in units.split()
}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_LONGEST = 10 * 365 * 86400
_CANNOT_NOTIFY = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT", "SIGCHLD")


def _word(value: object) -> str:
    return str(value).strip().lower()


def _duration(value: object) -> float:
    text = _word(value)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif type(value) is float or re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*)+", text):
        parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", text)
        seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    else:
        raise ValueError
    if not 0 <= seconds <= _LONGEST:
        raise ValueError
    return seconds


def _duration_or_off(value: object) -> float | None:
    if _word(value) in ("off", "none", "never", "no", "false"):
        return None
    return _duration(value) or None


def _signal(value: object) -> str:
    text = str(int(value)) if isinstance(value, signal.Signals) else _word(value).upper()
    if text.isdecimal():
        name = signal.Signals(int(text)).name
    else:
        name = signal.Signals["SIG" + text.removeprefix("SIG")].name
    if name in _CANNOT_NOTIFY:
        raise ValueError
    return name


def _switch(value: object) -> bool:
    if _word(value) in ("1", "true", "yes", "on", "y"):
        return True
    if _word(value) in ("0", "false", "no", "off", "n"):
        return False
    raise ValueError


def _names(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else list(value)
    return tuple(name for item in items if (name := item.strip()))


def _spare_list(value: object) -> tuple[str, ...]:
    names = _names(value)
    if "none" in names:
        return tuple(name for name in names if name != "none")
    return (*SHARED_DAEMONS, *names)


def _name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value.strip()


def _way_to_exit(value: object) -> str:
    if _word(value) not in ("signal", "status"):
        raise ValueError
    return _word(value)


def _new_file(value: Any) -> str:
    path: str = os.path.abspath(os.path.expanduser(os.fsdecode(value)))
    # The warden writes it, and to the warden /dev/stdout is not what it is to us.
    is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    path = os.path.realpath(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_stream or is_special or not os.access(os.path.dirname(path), os.W_OK):
        raise ValueError
    return path


class Kind(NamedTuple):
    """How to read one sort of value, and how to tell the user what it takes."""

    parse: Callable[[Any], Any]
    takes: str
    placeholder: str | None
    """Its name in `--help`. A switch has none."""


DURATION = Kind(_duration, "a time that is not negative, such as 30, 30s or 2m", "TIME")
SWITCH = Kind(_switch, "1, true, yes or on; or 0, false, no or off", None)
NAMES = Kind(_names, "process names or patterns, separated by commas", "NAMES")
_SPARE_LIST = NAMES._replace(parse=_spare_list)
_TIME_OR_OFF = Kind(_duration_or_off, "a time such as 30s, 2m or 1h30m, or off", "TIME")
_SIGNAL = Kind(_signal, "a signal that ends a process, such as TERM, SIGINT or 15", "SIGNAL")
_NAME = Kind(_name, "a text that is not empty", "NAME")
_WAY_TO_EXIT = Kind(_way_to_exit, "signal or status", "HOW")
_FILE = Kind(_new_file, "the path of a plain file, in a directory that can be written", "FILE")


class Settings(NamedTuple):
    """The one table of settings: each has its type, its `Kind`, its help text and its default."""

    grace: Annotated[float, DURATION, "from the notify signal to KILL (default: 10s)"] = 10.0
    signal: Annotated[str, _SIGNAL, "the notify signal (default: TERM)"] = "SIGTERM"
    linger: Annotated[
        float, DURATION, "how long a finished step's leftovers may be idle (default: 2s)"
    ] = 2.0
    spare: Annotated[
        tuple[str, ...],
        _SPARE_LIST,
        "more shared daemons to leave running; `none` drops the default ones",
    ] = SHARED_DAEMONS
    fail_fast: Annotated[
        bool, SWITCH, "the first failed step cancels its siblings and drops the queue"
    ] = False
    timeout: Annotated[
        float | None, _TIME_OR_OFF, "cancel the whole run after this long, and exit 124"
    ] = None
    name: Annotated[
        str | None, _NAME, "the run's name, for ps and cancel (default: the workflow's)"
    ] = None
    lease: Annotated[
        float | None,
        _TIME_OR_OFF,
        "Toil workers end their work after this long with no leader (default: 5m)",
    ] = 300.0
    host_teardown: Annotated[
        bool, SWITCH, "let a containerised step's hint run its teardown command on the host"
    ] = False
    report: Annotated[str | None, _FILE, "write the report there, as JSON"] = None
    keep_outputs: Annotated[
        bool, SWITCH, "after a cancel, leave the steps' outputs on disk (default: on)"
    ] = True
    exit_by: Annotated[
        str | None,
        _WAY_TO_EXIT,
        "after a signal, `status` exits with 128 plus its number, and `signal` dies by it "
        "(default: status for TERM and `cancel`, signal for the others)",
    ] = None
    follow_up: Annotated[
        bool, SWITCH, "in a batch job, queue a small job that reaps if it is killed (default: on)"
    ] = True


KINDS: dict[str, Kind] = {name: get_args(a)[1] for name, a in Settings.__annotations__.items()}
HELP: dict[str, str] = {name: get_args(a)[2] for name, a in Settings.__annotations__.items()}


def variable(name: str) -> str:
    """The setting's environment variable."""
    return f"CWL_CLEANUP_{name.upper()}"


def flag(name: str) -> str:
    """The setting's option of `cwl-cleanup run`."""
    return "--" + name.replace("_", "-")


def parse(kind: Kind, value: object, spelled: str) -> Any:
    """The value that the user meant. Raises CleanupError, which calls the setting `spelled`."""
    try:
        return kind.parse(value)
    except (ValueError, KeyError, TypeError, AttributeError, OSError):
        raise CleanupError(f"{spelled} cannot be {value!r}: it takes {kind.takes}") from None


def resolve(
    given: Mapping[str, object],
    environ: Mapping[str, str] = os.environ,
    spell: Callable[[str], str] = str,
) -> Settings:
    """What is given wins over its variable, which wins over the default. Raises CleanupError."""
    for name in given.keys() - KINDS.keys():
        raise CleanupError(f"there is no setting {name!r}; the settings are {', '.join(KINDS)}")
    values = {}
    for name, kind in KINDS.items():
        if given.get(name) is not None:
            values[name] = parse(kind, given[name], spell(name))
        elif environ.get(variable(name), "").strip():
            values[name] = parse(kind, environ[variable(name)], variable(name))
    return Settings(**values)


def unknown_variables(environ: Mapping[str, str] = os.environ) -> list[str]:
    """The variables that look like settings and are none, which are probably misspelt."""
    known = {variable(name) for name in (*KINDS, "dir")}
    return sorted(key for key in environ if key.startswith("CWL_CLEANUP_") and key not in known)
