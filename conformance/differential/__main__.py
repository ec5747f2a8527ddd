"""Compare uncancelled runs on stock and with the plugin. Exits 1 on an unlisted difference.

First a probe tool records all that its process can observe, under each runner and in each
situation. Only the differences in docs/internals/differences.md are allowed. Then seeded random
workflows run to their end, and their exit status, output object and files must equal stock's.

The probes and Toil use the real command. The other workflows are forked from a process that has
already loaded cwltool.

examples:
  python -m conformance.differential --trials 500 --seed 2 -j2
  python -m conformance.differential --only probes --runner cwltool --situation foreground
  python -m conformance.differential --replay 1000042
"""

import argparse
import pprint
import sys
from collections.abc import Callable
from functools import partial
from itertools import count, islice, product

from ..harness.run import PATIENCE
from ..options import pool, positive
from ..warm import WarmServer
from . import listed
from .comparison import RUNNERS, Comparison, Difference
from .plan import make_plan
from .probing import SITUATIONS, compare_probes
from .results import compare_results

_SEEDS_PER_CAMPAIGN = 1_000_000
_MOST_SHOWN = 25

Check = tuple[str, Callable[[], Comparison], list[Difference]]
"""A title, the comparison to make, and the differences that it may show."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.differential",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-j", "--jobs", type=positive, default=1, metavar="N", help="run N at a time (default: 1)")
    add("--only", choices=["probes", "workflows"], help="default: both")
    add("--runner", choices=RUNNERS, action="append", help="default: all")
    add("--situation", choices=SITUATIONS, action="append", help="for the probes (default: all)")
    add("--trials", type=positive, metavar="N", help="workflows (default: 50, or 1 with --replay)")
    add("--seed", type=int, default=1, metavar="S", help="trial I has the seed S * 1000000 + I")
    add("--replay", type=int, metavar="SEED", help="run only this workflow, and keep its logs")
    add("--keep", action="store_true", help="keep every run's directory, with its logs")
    add(
        "--patience",
        type=float,
        default=PATIENCE,
        metavar="SECONDS",
        help=f"how long one run may take (default: {PATIENCE:g})",
    )
    return parser


def _probes(args: argparse.Namespace) -> list[Check]:
    if args.only == "workflows" or args.replay is not None:
        return []
    rows = listed.read()
    compare = partial(compare_probes, patience=args.patience, keep=args.keep)
    return [
        (f"probe ({runner}, {situation})", partial(compare, runner, situation), rows)
        for runner, situation in product(args.runner or RUNNERS, args.situation or SITUATIONS)
        if runner in SITUATIONS[situation].runners
    ]


def _workflows(args: argparse.Namespace, server: WarmServer) -> list[Check]:
    if args.replay is not None:
        plans = [make_plan(args.replay)] * (args.trials or 1)
        pprint.pprint(plans[0], width=100)
    elif args.only == "probes":
        plans = []
    else:
        every = map(make_plan, count(args.seed * _SEEDS_PER_CAMPAIGN))
        wanted = (plan for plan in every if plan.runner in (args.runner or RUNNERS))
        plans = list(islice(wanted, args.trials or 50))
    keep = args.keep or args.replay is not None
    compare = partial(compare_results, server=server, patience=args.patience, keep=keep)
    return [(f"seed {plan.seed} ({plan.runner})", partial(compare, plan), []) for plan in plans]


def _report(title: str, comparison: Comparison, rows: list[Difference]) -> bool:
    """Print the verdict. True if it is a failure."""
    violations = listed.violations(comparison, rows)
    lines = violations[:_MOST_SHOWN]
    if len(violations) > len(lines):
        lines.append(f"and {len(violations) - len(lines)} more")
    lines += [f"logs: {directory}" for directory in comparison.logs]
    statuses = [str(value) for key, value in comparison.stock.items() if "exit_status" in key]
    verdict = "DIFFERENT" if violations else f"ok, exit status {' and '.join(statuses)}"
    print(f"{title}: {verdict}", *lines, sep="\n  ", flush=True)
    return bool(violations)


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    with WarmServer.start() as server, pool(args.jobs) as executor:
        try:
            checks = _probes(args) + _workflows(args, server)
        except (OSError, ValueError) as error:
            parser.exit(2, f"{error}\n")
        if not checks:
            parser.error("no runner that was chosen can run in these situations")
        started = [(title, executor.submit(compare), rows) for title, compare, rows in checks]
        failures = sum(_report(title, future.result(), rows) for title, future, rows in started)
    print(f"{failures} of {len(checks)} comparisons failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
