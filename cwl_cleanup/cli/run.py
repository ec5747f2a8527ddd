"""Run a command so that, however it ends, nothing it started is left.

cwltool and toil-cwl-runner are protected step by step; any other command runs under a keeper.
Each option can also be set by a variable: --grace 30 is CWL_CLEANUP_GRACE=30.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys

from .. import activation
from ..api import enable_with
from ..client import whole_command
from ..core import settings
from ..core.errors import CleanupError
from ..system import system
from . import runner_command

EXAMPLES = """examples:
  cwl-cleanup run cwltool workflow.cwl job.yml
  cwl-cleanup run --grace 30 --timeout 2h toil-cwl-runner --batchSystem slurm workflow.cwl job.yml
  cwl-cleanup run --report ended.json -- make -j8
"""

_OF_THE_OUTER_RUN = ("timeout", "report", "name")


def configure(parser: argparse.ArgumentParser) -> None:
    for name, kind in settings.KINDS.items():
        flag, text = settings.flag(name), settings.HELP[name]
        if kind.placeholder is None:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            action = "append" if name == "spare" else "store"
            parser.add_argument(flag, action=action, metavar=kind.placeholder, help=text)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command and its arguments")


def main(args: argparse.Namespace) -> int:
    argv: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not argv:
        raise CleanupError(
            "run needs a command, as in: cwl-cleanup run cwltool workflow.cwl job.yml"
        )
    given = {name: value for name in settings.KINDS if (value := getattr(args, name)) is not None}
    if "spare" in given:
        given["spare"] = ",".join(given["spare"])
    settings.resolve(given, spell=settings.flag)  # so that an error names the flag

    path = shutil.which(argv[0])
    if path and runner_command.is_runner(argv) and runner_command.shares_our_python(path):
        return _run_here(path, argv, given)
    runner, lacking = runner_command.within(argv), None
    theirs = runner and shutil.which(runner[0])
    if runner and theirs and not runner_command.shares_our_python(theirs):
        answer = runner_command.probe(runner)
        if answer is None:
            lacking = runner_command.advice(runner[0], theirs)
        elif runner == argv and answer.get("parent") == os.getpid():
            os.execve(theirs, argv, _hooked_environment(given))
    if runner or any(runner_command.is_runner([word]) for word in argv):
        # Behind a wrapper, the runner is a run of its own inside ours.
        env = _hooked_environment({k: v for k, v in given.items() if k not in _OF_THE_OUTER_RUN})
    else:
        env = system.original_environment()
    run = enable_with(
        settings.resolve(given), os.path.basename(argv[0]), system.inheritable_files()
    )
    if lacking:
        whole_command.note_unpatched(run, *lacking)
    return whole_command.keep(run, argv, env)


def _run_here(script: str, argv: list[str], given: dict[str, object]) -> int:
    import runpy

    sys.argv = [script, *argv[1:]]
    sys.path[0] = os.path.dirname(script)  # as if it had been run itself
    activation.protect_command(settings.resolve(given), None, list(sys.argv))
    runpy.run_path(script, run_name="__main__")
    return 0


def _hooked_environment(given: dict[str, object]) -> dict[str, str]:
    env = system.original_environment()
    restore = {name: env[name] for name in ["CWL_CLEANUP"] if name in env}
    handed = json.dumps({"settings": given, "restore": restore})
    return {**env, "CWL_CLEANUP": "1", activation.HANDED_OVER: handed}
