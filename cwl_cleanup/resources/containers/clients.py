"""Recognises a process that is attached to containers, for whichever process ends its step."""

from __future__ import annotations

import itertools
import os
from typing import Literal, NamedTuple

from ...core.records import ContainerRecord
from . import labels

# Every other option is taken to have a value.
_SWITCHES = frozenset(
    """--compatibility --debug --detach --disable-content-trust --dry-run --env-host --help
    --http-proxy --init --interactive --no-ansi --no-healthcheck --no-hosts --oom-kill-disable
    --passwd --privileged --publish-all --quiet --read-only --read-only-tmpfs --remote --replace
    --rm --rmi --rootfs --sig-proxy --skip-hostname-check --syslog --tls --tls-verify --tlsverify
    --tty --unsetenv-all --use-api-socket --verbose""".split()  # noqa: SIM905
)
_SHORT_SWITCHES = "dDiPqrt"
_UP_OPTIONS_WITH_A_VALUE = (
    *("-t", "--timeout", "--scale", "--exit-code-from"),
    *("--attach", "--no-attach", "--pull", "--wait-timeout"),
)


class Client(NamedTuple):
    """What the command line of an engine's client, or of Podman's monitor, says."""

    kind: Literal["run", "compose", "monitor"]
    engine: list[str]
    """The engine's command, with the options that say which engine it is."""
    options: dict[str, str]
    operands: tuple[str, ...] = ()
    """For `run`, the image and the command. For Compose, the services that are named."""


def _read_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The leading options, by their first use, and the words after them."""
    options: dict[str, str] = {}
    words = words[::-1]
    while words and words[-1].startswith("-") and words[-1] != "-":
        word = words.pop()
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            wants_value = not equals and name not in _SWITCHES
        else:
            rest = word[1:].lstrip(_SHORT_SWITCHES)
            options.update((f"-{letter}", "") for letter in word[1 : len(word) - len(rest)])
            name, value = f"-{rest[:1]}", rest[1:].removeprefix("=")
            wants_value = len(rest) == 1
        options.setdefault(name, words.pop() if wants_value and words else value)
    return options, words[::-1]


def _is_detached(options: dict[str, str]) -> bool:
    return any(options.get(name, "false") != "false" for name in ("-d", "--detach"))


def parse(argv: list[str]) -> Client | None:
    """None unless this is an attached `run` or `compose up`."""
    if argv[1:] and os.path.basename(argv[0]).startswith("python"):
        argv = argv[1:]
    program = os.path.basename(argv[0]) if argv else ""
    if program == "docker-compose":
        return _compose(None, argv[2:] if argv[1:2] == ["compose"] else argv[1:])
    if program not in ("docker", "podman"):
        return None
    _, rest = _read_options(argv[1:])
    engine = argv[: len(argv) - len(rest)]
    if rest[:1] == ["compose"]:
        return _compose(engine, rest[1:])
    if rest[:1] == ["container"]:
        rest = rest[1:]
    if rest[:1] != ["run"]:
        return None
    options, operands = _read_options(rest[1:])
    return None if _is_detached(options) else Client("run", engine, options, tuple(operands))


def _compose(engine: list[str] | None, words: list[str]) -> Client | None:
    options, rest = _read_options(words)
    if rest[:1] != ["up"] or {"-d", "--detach", "--wait", "--no-start"} & set(rest):
        return None
    where = [f"{name}={options[name]}" for name in ("-H", "--host", "--context") if name in options]
    services = tuple(
        word
        for before, word in itertools.pairwise(rest)
        if not word.startswith("-") and before not in _UP_OPTIONS_WITH_A_VALUE
    )
    return Client("compose", engine or ["docker", *where], options, services)


def parse_monitor(argv: list[str]) -> Client | None:
    """conmon, which watches one Podman container and names it."""
    if not argv or os.path.basename(argv[0]) != "conmon" or "-c" not in argv[:-1]:
        return None
    pairs = list(itertools.pairwise(argv))
    on_exit = [value for name, value in pairs if name in ("--exit-command", "--exit-command-arg")]
    engine = on_exit[: on_exit.index("container")] if "container" in on_exit else ["podman"]
    options = {"id": argv[argv.index("-c") + 1]}
    # The monitor of a `podman exec` names a container that it did not start.
    return Client("monitor", engine, {} if {"-e", "--exec"} & set(argv) else options)


def runs(argv: list[str], container: ContainerRecord) -> bool:
    """Whether this is the client of a container that we labelled, whatever it is called."""
    if f"--label={labels.ID}={container['label']}" not in argv:
        return False
    # An MPI launcher in front of the client has all the client's words too.
    program = os.path.basename(container["engine"][0])
    return any(os.path.basename(word) in (program, "podman") for word in argv[:2])


def is_client(argv: list[str], own: ContainerRecord | None) -> bool:
    """Whether this is the client of the step's `own` container, or of a tool's."""
    return bool(own and runs(argv, own)) or parse(argv) is not None
