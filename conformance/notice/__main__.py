"""End real programs that save their work on a signal, and print a Markdown table for each runner.

Wherever a program saves when it is ended like that by hand, or under the stock runner, it must save
with the plugin, under the default settings. No process, job or shared memory may be left. Exits 1
if a cell fails. A row or a column that cannot run here is skipped, unless it was named.

The PyTorch rows need TORCH_PYTHON, a Python that has it. `scancel` needs the Slurm bed.

examples:
  python -m conformance.notice -j2 --compare
  python -m conformance.notice --program jvm --ending ctrl-c --runner cwltool -v
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from itertools import product

from ..engines import Testbed, Unavailable
from ..options import add_patience, new_parser, pool
from . import ENDINGS, PROGRAMS, Judge, Verdict
from .attempt import RUNNERS
from .endings import SCANCEL

_KEY = """\
saved: the program saved its work. A dash: it did not, and neither does it by hand or on stock.
In brackets, where they were tried: h if it saves by hand, and s if it does on stock."""


def parse() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = new_parser("notice", __doc__)
    for option, names in (("program", PROGRAMS), ("ending", ENDINGS), ("runner", RUNNERS)):
        parser.add_argument(
            f"--{option}",
            action="append",
            choices=list(names),
            metavar="NAME",
            help=f"one of {', '.join(names)}; may be repeated (default: all)",
        )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="try every cell by hand and on stock, and not only those that did not save",
    )
    add_patience(parser, 30)
    parser.add_argument("-v", "--verbose", action="store_true", help="show a failed cell's log")
    return parser, parser.parse_args()


def describe(verdict: Verdict) -> str:
    text = "**" + "; ".join(verdict.problems) + "**" if verdict.problems else None
    others = "h" * bool(verdict.by_hand) + "s" * bool(verdict.on_stock)
    return (text or ("saved" if verdict.saved else "-")) + (f" ({others})" if others else "")


def main() -> int:
    parser, args = parse()
    testbed = Testbed(args.testbed)

    def why_no_bed(ending: str) -> str | None:
        try:
            if ending == SCANCEL.name:
                testbed.up("slurm")
        except Unavailable as error:
            return str(error)
        return None

    def usable(
        named: list[str] | None, known: Iterable[str], why_not: Callable[[str], str | None]
    ) -> list[str]:
        reasons = {name: why_not(name) for name in named or known}
        for name in filter(reasons.get, reasons):
            if named:
                parser.exit(2, f"{name}: {reasons[name]}\n")
            print(f"skipping {name}: {reasons[name]}", file=sys.stderr)
        return [name for name in reasons if not reasons[name]]

    programs = usable(args.program, PROGRAMS, lambda name: PROGRAMS[name].why_unavailable())
    endings = usable(args.ending, ENDINGS, why_no_bed)
    runners = list(dict.fromkeys(args.runner or RUNNERS))
    judge = Judge(testbed.up, args.patience, args.compare)

    def run(cell: tuple[str, str, str]) -> Verdict:
        runner, program, ending = cell
        verdict = judge.cell(PROGRAMS[program], ENDINGS[ending], runner)
        print(f"{'/'.join(cell):<44}{verdict.seconds:5.1f} s  {describe(verdict)}", file=sys.stderr)
        if args.verbose and verdict.problems:
            print(verdict.log, file=sys.stderr)
        return verdict

    cells = list(product(runners, programs, endings))
    with pool(args.jobs) as executor:
        verdicts = dict(zip(cells, executor.map(run, cells), strict=True))
    for runner in runners:
        print(f"| {runner} | {' | '.join(endings)} |\n|{'---|' * (len(endings) + 1)}")
        for program in programs:
            row = (describe(verdicts[runner, program, ending]) for ending in endings)
            print(f"| {program} | {' | '.join(row)} |")
        print()
    passed = sum(not verdict.problems for verdict in verdicts.values())
    print(f"{_KEY}\n\n{passed} of {len(cells)} cells pass")
    return int(passed < len(cells))


if __name__ == "__main__":
    sys.exit(main())
