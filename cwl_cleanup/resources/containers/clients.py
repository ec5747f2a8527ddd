"""Recognises a process that is attached to containers, for whichever process ends its step."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ...core.records import ContainerRecord
from . import labels

PROCESS_NAMES = ("docker", "podman", "python")
"""A client's process has a name that begins with one of these."""

_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
# Neither list need be complete. An option that is in neither is read both ways, where that matters.
_SWITCHES = frozenset(
    """--compatibility --debug --detach --disable-content-trust --dry-run --env-host --help
    --http-proxy --init --interactive --no-ansi --no-healthcheck --no-hosts --oom-kill-disable
    --passwd --privileged --publish-all --quiet --read-only --read-only-tmpfs --remote --replace
    --rm --rmi --rootfs --sig-proxy --skip-hostname-check --syslog --tls --tls-verify --tlsverify
    --tty --unsetenv-all --use-api-socket --verbose -d -D -i -P -q -r -t""".split()  # noqa: SIM905
)
_WITH_A_VALUE = frozenset(
    """--add-host --cap-add --cap-drop --cidfile --config --connection --context --cpus --device
    --entrypoint --env --env-file --file --gpus --host --hostname --ipc --label --log-driver
    --log-level --memory --mount --name --net --network --platform --profile --project-directory
    --project-name --publish --pull --root --runtime --security-opt --shm-size --tmpfs --ulimit
    --url --user --userns --volume --volumes-from --workdir
    -a -c -e -f -h -H -l -m -p -u -v -w""".split()  # noqa: SIM905
)
_GROUPS = ("container", "image", "builder", "buildx")
# Nothing of these runs on when the client has gone. Any other subcommand may hand work over.
_LEAVE_NOTHING = frozenset(
    """attach commit config context cp create diff down events export help history images import
    info inspect kill list load login logout logs ls manifest network pause port prune ps pull push
    rename rm rmi save search stats stop system tag top unpause unshare version volume wait
    """.split()  # noqa: SIM905
)
_COMMANDS = ("run", "exec", "build", "start", "compose", *_GROUPS, *_LEAVE_NOTHING)
_COMPOSE_COMMANDS = ("up", "exec", "run", *_LEAVE_NOTHING)


class Client(NamedTuple):
    """What the command line of an engine's client, or of Podman's monitor, says."""

    kind: Literal["run", "compose", "monitor", "exec", "exec-monitor", "build", "untraced"]
    """An "untraced" client may have handed the engine work that we have no way to follow."""
    engine: list[str]
    """The engine's command, with the options that say which engine it is."""
    options: dict[str, str]
    """Only those that are surely the client's own, and not its container's command's."""
    operands: tuple[str, ...] = ()
    """For an untraced client, its command and verb. Otherwise all the words after the verb."""
    targets: tuple[str, ...] = ()
    """Each word that may be the image of a `run`, or the container of another subcommand."""
    is_standalone: bool = False
    """It is `docker-compose`, so `engine` is not the command that was typed."""


def _split_option(word: str) -> tuple[list[str], str | None]:
    """The options in one word, and the last one's value if that is in the word too."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return [name], value if equals else None
    for at in range(1, len(word)):
        if f"-{word[at]}" in _WITH_A_VALUE or word[at + 1 : at + 2] == "=":
            return [f"-{letter}" for letter in word[1 : at + 1]], word[at + 1 :].lstrip("=") or None
    return [f"-{letter}" for letter in word[1:]], None


def _read_options(
    words: list[str], commands: tuple[str, ...] = ()
) -> tuple[dict[str, str], list[str], list[str]]:
    """The leading options, the words that may be values or else operands, and the words after.

    The word after an unknown option is in doubt, unless it is an option or one of the `commands`.
    Where there are no `commands`, that word may have been the image, so later options are dropped.
    """
    options: dict[str, str] = {}
    doubtful: list[str] = []
    words = words[::-1]
    while words and words[-1].startswith("-") and words[-1] != "-":
        names, value = _split_option(words.pop())
        is_sure = bool(commands) or not doubtful
        if value is None and words and names[-1] in _WITH_A_VALUE:
            value = words.pop()
        elif value is None and words and names[-1] not in (*_SWITCHES, "--"):  # noqa: SIM102
            if not words[-1].startswith("-") and words[-1] not in commands:
                doubtful.append(words.pop())
        for name in names if is_sure else ():
            options.setdefault(name, value or "" if name == names[-1] else "")
    return options, doubtful, words[::-1]


def _is_detached(options: dict[str, str]) -> bool:
    return any(options.get(name, "false") != "false" for name in ("-d", "--detach"))


def _program(argv: list[str]) -> tuple[str, list[str]]:
    """The program's name and its command line, without a Python that runs it."""
    if argv[1:] and os.path.basename(argv[0]).startswith("python"):
        argv = argv[1:]
    return os.path.basename(argv[0]) if argv else "", argv


def parse(argv: list[str]) -> Client | None:
    """None for another program, for a client that detaches, and for one that starts nothing."""
    program, argv = _program(argv)
    if program == "docker-compose":
        return _compose(None, argv[2:] if argv[1:2] == ["compose"] else argv[1:])
    if program not in ("docker", "podman"):
        return None
    _, _, rest = _read_options(argv[1:], _COMMANDS)
    engine = argv[: len(argv) - len(rest)]
    if rest and rest[0] in _GROUPS:
        _, _, rest = _read_options(rest[1:], _COMMANDS)
    match rest:
        case ["compose", *_] if program == "podman":
            return None  # It only runs another program, which is then a client in its own right.
        case ["compose", *words]:
            return _compose(engine, words)
        case ["build" | "b", *_]:
            return Client("build", engine, {})
        case ["exec", *words]:
            return _attached("exec", engine, words)
        case ["run", *words]:
            return _attached("run", engine, words)
        case [verb, *words] if verb not in _LEAVE_NOTHING:
            return Client("untraced", engine, {}, (program, verb), tuple(words))
    return None


def _attached(kind: Literal["run", "exec"], engine: list[str], words: list[str]) -> Client | None:
    options, doubtful, operands = _read_options(words)
    targets = (*doubtful, *operands[:1])
    return None if _is_detached(options) else Client(kind, engine, options, tuple(words), targets)


def _compose(engine: list[str] | None, words: list[str]) -> Client | None:
    options, _, rest = _read_options(words, _COMPOSE_COMMANDS)
    where = [f"{name}={options[name]}" for name in ("-H", "--host", "--context") if name in options]
    command = engine or ["docker", *where]
    if rest[:1] == ["exec"]:
        return _attached("exec", command, rest[1:])
    if rest and rest[0] != "up" and rest[0] not in _LEAVE_NOTHING:
        return Client("untraced", command, options, ("compose", rest[0]))
    if rest[:1] != ["up"] or {"-d", "--detach", "--wait", "--no-start"} & set(rest):
        return None
    return Client("compose", command, options, is_standalone=engine is None)


def project_directory(client: Client, directory: str, env: Mapping[str, str]) -> str:
    """Where a Compose client that runs in that directory has its project, as far as we can tell."""
    options, start = client.options, Path(directory)
    file = options.get("-f") or options.get("--file") or env.get("COMPOSE_FILE", "")
    if file or "--project-directory" in options:
        first = file.split(env.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)[0]
        return os.path.normpath(start / options.get("--project-directory", Path(first).parent))
    for each in (start, *start.parents):
        if any(os.path.exists(each / name) for name in _COMPOSE_FILES):
            return str(each)
    return str(start)


def parse_monitor(argv: list[str]) -> Client | None:
    """conmon, which watches one Podman container and names it."""
    if not argv or os.path.basename(argv[0]) != "conmon" or "-c" not in argv[:-1]:
        return None
    pairs = list(itertools.pairwise(argv))
    on_exit = [value for name, value in pairs if name in ("--exit-command", "--exit-command-arg")]
    engine = on_exit[: on_exit.index("container")] if "container" in on_exit else ["podman"]
    options = {"id": argv[argv.index("-c") + 1]}
    # The monitor of a `podman exec` names a container that it did not start.
    return Client("exec-monitor" if {"-e", "--exec"} & set(argv) else "monitor", engine, options)


def runs(argv: list[str], container: ContainerRecord) -> bool:
    """Whether this is the client of a container that we labelled, whatever it is called."""
    if f"--label={labels.ID}={container['label']}" not in argv:
        return False
    # An MPI launcher in front of the client has all the client's words too.
    program = os.path.basename(container["engine"][0])
    return any(os.path.basename(word) in (program, "podman") for word in argv[:2])


def is_client(argv: list[str], own: ContainerRecord | None) -> bool:
    """Whether this is the client of the step's `own` container, or of a tool's.

    A build's client is none, nor is an untraced one: only a signal to it can stop its work.
    """
    client = parse(argv)
    return bool(own and runs(argv, own)) or bool(
        client and client.kind not in ("build", "untraced")
    )
