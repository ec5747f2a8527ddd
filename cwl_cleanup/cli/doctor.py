"""Check that runs here are protected, test it for real, and say how to mend what is wrong.

Exits 1 if a check fails.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from ..core import settings
from ..core.errors import CleanupError
from ..resources.detached import routes
from ..runners import protection
from ..system import system
from ..system.reactor import Reactor
from ..system.registry_access import open_registry
from ..teardown import recover
from . import output, runner_command, self_test

EXAMPLES = """examples:
  cwl-cleanup doctor
  srun cwl-cleanup doctor --json
"""

OK, NOTE, FAILED = "ok", "note", "failed"
_STYLES = {OK: "green", NOTE: "yellow", FAILED: "bold red"}
_ENGINE_ANSWERS_WITHIN = 10
_QUESTIONS = {"docker": ["ps", "--quiet"], "sbatch": ["--noheader"], "qsub": ["-s", "r"]}
_NOT_ASKED = {
    "docker": (NOTE, "on PATH, but no engine is listening on this host"),
    "squeue": (NOTE, "on PATH, but no single cluster is configured"),
    **dict.fromkeys(("podman", "singularity", "udocker"), (OK, "on PATH")),
}


class Check(NamedTuple):
    """One row of the output. Its fields are those of the JSON."""

    name: str
    status: str
    detail: str
    remedy: str | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    checks = [*_platform(), *_settings(), *_registry(), *_runners(), _self_test(), *_engines()]
    if args.json:
        output.show_json({"checks": [check._asdict() for check in checks]})
    else:
        rows = []
        for check in checks:
            rows.append(
                [(check.status, _STYLES[check.status]), (check.name, "bold"), (check.detail, "")]
            )
            rows += [[("", ""), ("", ""), (f"To mend: {check.remedy}", "")]] if check.remedy else []
        output.show(output.table(rows))
    return int(any(check.status == FAILED for check in checks))


def _platform() -> Iterator[Check]:
    detail = f"{system.name}; the guarantee is {system.guarantee}"
    yield Check("platform", NOTE if system.warning else OK, detail)
    if system.hides_processes:
        detail = "/proc has hidepid, so a setuid tool is still ended, but `ps` cannot show it"
        yield Check("hidepid", NOTE, detail)


def _settings() -> Iterator[Check]:
    try:
        settings.resolve({})
        settings.parse(settings.SWITCH, os.environ.get("CWL_CLEANUP") or 0, "CWL_CLEANUP")
    except CleanupError as error:
        yield Check("settings", FAILED, str(error), "correct or unset that variable")
    for variable in settings.unknown_variables():
        yield Check(
            "settings", NOTE, f"{variable} is not a setting", "see `cwl-cleanup run --help`"
        )


def _registry() -> Iterator[Check]:
    problems: list[str] = []
    try:
        registry = open_registry(problems.append)
        _try_writing(registry.live)
    except CleanupError as error:
        problem, _, remedy = str(error).partition("; ")
        yield Check("registry", FAILED, problem, remedy)
        return
    if dead := recover.orphans(registry):
        yield Check("registry", NOTE, f"{registry.root}: {len(dead)} orphaned", "cwl-cleanup reap")
    else:
        yield Check("registry", OK, registry.root)
    for problem in problems:
        yield Check(
            "registry", NOTE, problem, "upgrade cwl-cleanup, or look at the file and delete it"
        )


def _try_writing(directory: str) -> None:
    """Permissions alone would not show a full disk. The file has no name, so nothing stays."""
    while not os.path.exists(directory) and os.path.dirname(directory) != directory:
        directory = os.path.dirname(directory)
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(b"{}")
    except OSError as error:
        problem = f"{directory} cannot be written ({error.strerror})"
        raise CleanupError(f"{problem}; mend that, or set CWL_CLEANUP_DIR") from None


def _runners() -> Iterator[Check]:
    for name in ("cwltool", "toil-cwl-runner", "cwl-runner"):
        path = shutil.which(name)
        if path is None:
            if name != "cwl-runner":
                yield Check(name, NOTE, "not on PATH")
        elif not runner_command.is_runner([path]):
            yield Check(name, NOTE, "neither cwltool nor Toil; `run` keeps it as any other command")
        elif (answer := runner_command.probe([path], "seams")) is None:
            yield Check(name, FAILED, *runner_command.advice(name, path))
        elif answer["problem"]:
            problem, remedy = protection.split(answer["problem"])
            detail = f"{problem}; it runs under one keeper, and only its processes are ended"
            yield Check(name, FAILED, detail, remedy or f"reinstall {name}")
        else:
            detail = f"{answer['version']} in {answer['python']}: the hook is active"
            skipped = answer.get("skipped", [])
            yield Check(name, OK, f"{detail}, and every {'needed ' * bool(skipped)}patch applies")
            for part in skipped:
                yield Check("skipped", NOTE, f"{name} does without this: {part}")
            if answer.get("is_compiled"):
                detail = "cwltool is compiled, so with the plugin on it is loaded from its sources"
                yield Check("compiled", NOTE, detail, "import cwl_cleanup before cwltool")


def _engines() -> Iterator[Check]:
    """Merely calling Podman or udocker leaves files or a process, so only sockets are asked."""
    reactor, asked = Reactor(), set()
    for found in routes.locate(os.environ) if system.can_fork else ():
        if not (path := found["program"]):
            continue
        words, env = _QUESTIONS[found["client"]], {**os.environ, **found["env"]}
        asked.add(name := os.path.basename(path))
        try:
            deadline = reactor.after(_ENGINE_ANSWERS_WITHIN)
            result = reactor.run(reactor.call([path, *words], deadline, env))
            problem = (result.errors or "it failed").splitlines()[-1] if result.status else None
        except OSError as error:
            problem = str(error)
        if problem:
            remedy = f"if you use it, get `{name} {' '.join(words)}` to work"
            yield Check(name, NOTE, f"does not answer: {problem}", remedy)
        else:
            yield Check(name, OK, "answers")
    for name, (status, detail) in _NOT_ASKED.items():
        if name not in asked and shutil.which(name):
            yield Check(name, status, detail)


def _self_test() -> Check:
    problem = self_test.run()
    if problem is None:
        return Check(
            "self-test", OK, "killed a runner; its stubborn tool and detached child were ended"
        )
    remedy = f"run `{sys.executable} -m cwl_cleanup run true` and read its error"
    return Check("self-test", FAILED, problem, remedy)
