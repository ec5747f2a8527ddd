"""End a Toil workflow on real schedulers, as an ordinary user, and see from outside what is left.

Some of its jobs run and the rest are queued. In each cell, every running tool must get one notice,
no process, container, job or scratch file may be left, and the report must be true.

  TERM, toil-kill   judged when the leader exits
  KILL              of the leader; judged after the grace period and 15 s at the latest
  reap              after KILL of the leader and its warden; judged when `reap` returns
  hung-store, controller-away, dead-node
                    TERM during that fault; all else must be cleared, and just what cannot be
                    proved gone must be named as unconfirmed

Needs root and conformance/testbed/install.sh. The beds run the code of this checkout, one bed at a
time. Exits 1 on a violation, and otherwise 2 if a cell could not be run.

examples:
  python -m conformance.clusters
  python -m conformance.clusters --bed site-slurm --cell TERM --cell KILL --jobs 6 -v
  python -m conformance.clusters --bed kubernetes --stock
"""

import argparse
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from ..endings import describe_status
from ..engines import ALL_CLUSTERS, CLUSTERS, Cluster, Testbed, Unavailable
from ..harness import NeverHappened
from ..options import add_patience, positive
from .cells import CELLS, Cell
from .judge import GRACE, PATIENCE, judge

CLEAN, VIOLATED, NOT_RUN = "clean", "violated", "not run"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.clusters",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    for option, known, usual in (("--bed", ALL_CLUSTERS, CLUSTERS), ("--cell", CELLS, ["all"])):
        text = f"one of {', '.join(known)}; may be repeated (default: {', '.join(usual)})"
        add(option, action="append", choices=known, metavar="NAME", help=text)
    add("--jobs", type=positive, default=20, metavar="N", help="in the workflow (default: 20)")
    add("--stock", action="store_true", help="run Toil without the plugin")
    add("--no-docker", action="store_true", help="run no tool in a container, and no Docker engine")
    add("--grace", type=positive, default=GRACE, metavar="SECONDS", help=f"(default: {GRACE:g})")
    add_patience(parser, PATIENCE)
    add("--testbed", type=Path, metavar="DIR", help="the state directory (default: $CWL_TESTBED)")
    add("--keep-up", action="store_true", help="do not stop each bed after its last cell")
    add("-v", "--verbose", action="store_true", help="show the leader's log after a violation")
    return parser


def _run(bed: Cluster, cell: Cell, args: argparse.Namespace) -> str:
    options = {"DOCKER": "1"} if bed.offers_docker and not args.no_docker else {}
    title = f"{bed.name:<13}{cell.name:<17}"
    try:
        with bed.use(**options):
            began = time.monotonic()
            verdict = judge(
                bed, cell, args.jobs, stock=args.stock, grace=args.grace, patience=args.patience
            )
    except NeverHappened as error:
        print(f"{title}{NOT_RUN}: {error}", flush=True)
        return NOT_RUN
    result = VIOLATED if verdict.violations else CLEAN
    times = f"{verdict.latency:>7.1f} s{time.monotonic() - began:>7.0f} s"
    print(f"{title}{describe_status(verdict.status):<9}{times}  {result}")
    for violation in verdict.violations:
        print(f"    {violation}")
    if args.verbose and verdict.violations:
        print(verdict.log)
    sys.stdout.flush()
    return result


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    testbed = Testbed(args.testbed)
    try:
        beds = [testbed.cluster(name) for name in dict.fromkeys(args.bed or CLUSTERS)]
    except Unavailable as error:
        parser.exit(2, f"{error}\n")
    cells = [cell for name, cell in CELLS.items() if name in (args.cell or CELLS)]
    if not any(cell.applies_to(bed) for bed in beds for cell in cells):
        parser.error("none of those cells applies to any of those beds")

    # A TERM must unwind too, or a bed would stay up with its controller or its store stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results: Counter[str] = Counter()
    print(f"{'bed':<13}{'cell':<17}{'status':<9}{'to end':>9}{'in all':>9}  result", flush=True)
    for bed in beds:
        try:
            results.update(_run(bed, cell, args) for cell in cells if cell.applies_to(bed))
        except Unavailable as error:
            print(f"{bed.name:<13}{NOT_RUN}: {error}", flush=True)
            results[NOT_RUN] += 1
        finally:
            if not args.keep_up:
                bed.down()
    print(f"\n{results[CLEAN]} of {results.total()} cells are clean")
    return 1 if results[VIOLATED] else 2 if results[NOT_RUN] else 0


if __name__ == "__main__":
    sys.exit(main())
