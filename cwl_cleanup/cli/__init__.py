"""The `cwl-cleanup` command, which is a process of its own. Under `run` it becomes the runner.

Each subcommand's module has `configure(parser)`, `main(args)`, which returns the exit status, and
`EXAMPLES`. Its docstring is its help text.
"""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..core.errors import CleanupError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNCONFIRMED_STATUS = 3

_COMMANDS = {
    "run": "run a workflow, or any command, and leave nothing behind",
    "ps": "show what each run is running",
    "cancel": "cancel a run, and wait for the proof",
    "reap": "end what dead runs left",
    "log": "list past runs",
    "report": "show how a run ended",
    "prune": "remove the outputs that ended runs kept",
    "doctor": "check the installation, and test it",
}
_EXAMPLES = """examples:
  cwl-cleanup run cwltool workflow.cwl job.yml
  cwl-cleanup ps
  cwl-cleanup cancel workflow.cwl
  cwl-cleanup log
"""


class _CommandParser(argparse.ArgumentParser):
    """Takes the `-5s` of `--grace -5s` for a value, so that it is refused as a negative time."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")


def _formatter(wanted: bool) -> type[argparse.HelpFormatter]:
    if not (wanted and sys.stdout.isatty()) or os.environ.get("NO_COLOR"):
        return argparse.RawDescriptionHelpFormatter
    from rich_argparse import RawDescriptionRichHelpFormatter

    return RawDescriptionRichHelpFormatter


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    formatter = _formatter(not argv or bool({"-h", "--help"} & set(argv[:2])))
    parser = argparse.ArgumentParser(
        prog="cwl-cleanup",
        description="However a CWL workflow ends, nothing it started is left.",
        epilog=_EXAMPLES,
        formatter_class=formatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(
        dest="subcommand", title="commands", metavar="COMMAND", parser_class=_CommandParser
    )
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=formatter, allow_abbrev=False
        )
        if argv and argv[0] == name:  # the others need not even be imported
            module = import_module(f".{name}", __name__)
            command.description, command.epilog = module.__doc__, module.EXAMPLES
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand, and return its exit status. Every release must keep this name."""
    argv = sys.argv[1:] if argv is None else argv
    if sys.stdout is None and list(argv[:1]) != ["run"]:  # closed, as a timer may leave it
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    parser = _parser(argv)
    args = parser.parse_args(argv)
    if args.version:
        from importlib import metadata

        print("cwl-cleanup", metadata.version("cwl-cleanup"))
        return 0
    if args.subcommand is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = args.main(args)
    except CleanupError as error:
        print(f"cwl-cleanup: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
