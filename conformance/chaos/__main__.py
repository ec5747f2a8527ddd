"""End random workflows in random ways at random moments, and check every promise from outside.

Workflows mix awkward process trees, expressions, containers and other resources. They are ended by
a signal or the timeout setting, or run to their end, and meet up to two faults. After each trial,
nothing may be left, the runner must have exited in time with a fitting status, the report must be
true, bystanders must be alive, and each finished step's output must exist. Exits 1 on any
violation. docs/internals/testing.md has the faults, the checks, and what is forked when loaded.

Of any 100 seeds in a row, 84 are of the kind cwltool, 10 toil, 5 container and 1 cluster.
A seed fixes the whole plan, but not the scheduler: a race may need --replay with --trials.

examples:
  python -m conformance.chaos --only cwltool --no-root
  python -m conformance.chaos --trials 10000 --journal chaos.jsonl --minutes 10 -j8
  python -m conformance.chaos --journal chaos.jsonl --summary
  python -m conformance.chaos --replay 1000042 --trials 20
"""

import argparse
import math
import os
import pprint
import signal
import sys
from pathlib import Path

from ..engines import Testbed, Unavailable
from ..options import add_patience, new_parser, positive
from . import journal
from .campaign import Slice, plan_for, still_to_run
from .cluster_trials import ClusterPlan
from .plan import TRIAL_KINDS, Plan, kind_of

_SEEDS_PER_CAMPAIGN = 1_000_000


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("chaos", __doc__)
    add = parser.add_argument
    add("--trials", type=positive, metavar="N", help="seeds; default: 100, or 1 with --replay")
    add("--seed", type=int, default=1, metavar="S", help="trial I has the seed S * 1000000 + I")
    add("--replay", type=int, metavar="SEED", help="run this trial again, and keep its logs")
    add("--only", choices=TRIAL_KINDS, action="append", help="skip the seeds of other kinds")
    add("--no-root", action="store_true", help="skip the seeds that need an engine or a mount")
    add("--journal", type=Path, metavar="FILE", help="add to it, and skip seeds that have passed")
    add("--minutes", type=float, default=math.inf, metavar="M", help="start no trial after that")
    add("--summary", action="store_true", help="only sum up the journal")
    add("--stock", action="store_true", help="leave the plugin off, to see the checks fail")
    add_patience(parser, 20)
    return parser


def _needs_root(plan: Plan | ClusterPlan) -> bool:
    return isinstance(plan, ClusterPlan) or plan.needs_root or plan.workflow.needs_docker


def _plans(args: argparse.Namespace) -> list[Plan | ClusterPlan]:
    if args.replay is not None:
        pprint.pprint(plan := plan_for(args.replay), width=100)
        return [plan] * (args.trials or 1)
    first = args.seed * _SEEDS_PER_CAMPAIGN
    seeds = range(first, first + (args.trials or 100))
    plans = [plan_for(seed) for seed in seeds if kind_of(seed) in (args.only or TRIAL_KINDS)]
    plans = [plan for plan in plans if not (args.no_root and _needs_root(plan))]
    return still_to_run(plans, args.journal) if args.journal else plans


def _run(args: argparse.Namespace) -> list[journal.Entry]:
    plans = _plans(args)
    if os.geteuid() and any(map(_needs_root, plans)):
        raise Unavailable("some of these trials need root")
    # A TERM must unwind too, or a mount or a bed would stay.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    this = Slice(Testbed(args.testbed), args.journal, args.minutes * 60, plugin=not args.stock)
    keep = args.replay is not None and len(plans) == 1
    this.run_here([p for p in plans if isinstance(p, Plan)], args.jobs, args.patience, keep)
    this.run_on_clusters([p for p in plans if isinstance(p, ClusterPlan)])
    if waiting := len(plans) - len(this.entries):
        print(f"the time is up, and {waiting} trials have yet to run")
    return this.entries


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.summary and not (args.journal and args.journal.exists()):
        parser.error("--summary needs a --journal that exists")
    if args.stock and args.journal:
        parser.error("a journal is for trials of the plugin, and not of --stock")
    try:
        entries = [] if args.summary else _run(args)
    except Unavailable as error:
        parser.exit(2, f"{error}\n--no-root leaves out the trials that need an engine or a mount\n")
    history = list(journal.read(args.journal)) if args.journal else []
    entries = list(journal.latest(history).values()) if args.journal else entries
    print(journal.summary(entries, history))
    return int(any(entry["violations"] for entry in entries))


if __name__ == "__main__":
    sys.exit(main())
