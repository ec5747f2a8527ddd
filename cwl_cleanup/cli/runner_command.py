"""In `run` and `doctor`: whether a runner command's own Python environment has the plugin."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from typing import TypedDict, cast

from .. import activation, startup

_ANSWERS_WITHIN = 120
_PREFIXES = ("env", "ionice", "nice", "nohup", "numactl", "stdbuf", "taskset", "time", "timeout")
_OPTION = re.compile(r"[-\d]|\w+=")
_INTERPRETER = re.compile(
    r"""#!(?:/bin/sh\n'''exec' ["']?)?(?P<path>/[^\n"']*/python[\w.]*)["']?(?: |\n)"""
)


class ProbeAnswer(TypedDict, total=False):
    """What the hook prints. The last four come only if the patches were checked."""

    python: str
    parent: int
    version: str
    problem: str | None
    skipped: list[str]
    is_compiled: bool


def _launcher(argv: list[str]) -> list[str]:
    return argv[:3] if argv[1:2] == ["-m"] else argv[:1]


def is_runner(argv: list[str]) -> bool:
    if argv[1:2] == ["-m"]:
        return bool(argv[2:]) and argv[2] in startup.RUNNER_MODULES
    is_named_so = os.path.basename(argv[0]) in startup.RUNNER_COMMANDS
    return is_named_so and startup.is_runner_command(shutil.which(argv[0]) or argv[0])


def within(argv: list[str]) -> list[str] | None:
    """The runner's own command line, if it is all of this one or follows `nice` or the like.

    Not where it may be a mere operand, as in `wc bin/cwltool`: the caller is going to run it.
    """
    for index, word in enumerate(argv):
        if is_runner(argv[index:]):
            return argv[index:]
        if os.path.basename(word) not in _PREFIXES and not (index and _OPTION.match(word)):
            break
    return None


def interpreter(script: str) -> str | None:
    """The Python that the script names. An installer puts a long path in a second line, for sh."""
    try:
        with open(script, "rb") as file:
            head = os.fsdecode(file.read(2048))
    except OSError:
        return None
    found = _INTERPRETER.match(head)
    return found["path"] if found else None


def shares_our_python(script: str) -> bool:
    """Each virtual environment links to the same binary, so the directory must match too."""
    theirs = interpreter(script)
    if theirs is None:
        return False
    try:
        pairs = [
            (theirs, sys.executable),
            (os.path.dirname(theirs), os.path.dirname(sys.executable)),
        ]
        return all(os.path.samefile(*pair) for pair in pairs)
    except OSError:
        return False


def probe(argv: list[str], depth: str = "hook") -> ProbeAnswer | None:
    """The hook's answer. Without the hook, the command only prints its version."""
    try:
        done = subprocess.run(
            [*_launcher(argv), "--version"],
            env={**os.environ, "CWL_CLEANUP": "1", activation.PROBE: depth},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWERS_WITHIN,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    for line in done.stdout.splitlines():
        if line.startswith(activation.PROBE):
            return cast(ProbeAnswer, json.loads(line.removeprefix(activation.PROBE)))
    return None


def advice(name: str, path: str) -> tuple[str, str]:
    """For a runner whose hook does not answer: the problem, and the command that mends it."""
    from . import installation

    return installation.advice(name, path, interpreter(path))
