"""Play seeded scenes on stock and with the plugin, and check that the plugin loses nothing more.

A scene has a workflow, a lived-in --outdir, a user at work beside the run, and an ending, which
may be aimed at a stage of delivery. It may go on with `prune`, or with a second run on the same
cache. Every whole output, user's file and user's process that survives stock must survive the
plugin, unchanged. docs/internals/testing.md has the details. It needs root, and runs in mount and
IPC namespaces of its own. Exits 1 on any violation.

Of any 100 seeds in a row, 4 run Toil. A scene spends much of its time waiting, so -j can be about
three times the number of cores.

examples:
  python -m conformance.loss --scenes 1000 --journal loss.jsonl --minutes 10 -j6
  python -m conformance.loss --journal loss.jsonl --summary
  python -m conformance.loss --replay 1000042
  python -m conformance.loss --product ../older-checkout
"""

import argparse
import math
import pprint
import signal
import sys
import time
from pathlib import Path

from ..chaos import journal
from ..chaos.campaign import still_to_run
from ..engines import Unavailable
from ..options import add_patience, new_parser, positive
from . import campaign
from .scene import Scene, make_scene
from .stage import THIS_CHECKOUT

_SEEDS_PER_CAMPAIGN = 1_000_000


def _checkout(text: str) -> Path:
    if not Path(text, "cwl_cleanup", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} has no package cwl_cleanup in it")
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("loss", __doc__)
    add = parser.add_argument
    add("--scenes", type=positive, metavar="N", help="seeds; default: 100, or 1 with --replay")
    add("--seed", type=int, default=1, metavar="S", help="scene I has the seed S * 1000000 + I")
    add("--replay", type=int, metavar="SEED", help="play this scene again, and keep its logs")
    add("--journal", type=Path, metavar="FILE", help="add to it, and skip seeds that have passed")
    add("--minutes", type=float, default=math.inf, metavar="M", help="start no scene after that")
    add("--summary", action="store_true", help="only sum up the journal")
    add(
        "--product",
        type=_checkout,
        default=THIS_CHECKOUT,
        metavar="DIR",
        help="test the cwl_cleanup of this checkout, with the runners of this Python",
    )
    add_patience(parser, 60)
    return parser


def _scenes(args: argparse.Namespace) -> list[Scene]:
    if args.replay is not None:
        pprint.pprint(scene := make_scene(args.replay), width=100)
        return [scene] * (args.scenes or 1)
    first = args.seed * _SEEDS_PER_CAMPAIGN
    scenes = [make_scene(seed) for seed in range(first, first + (args.scenes or 100))]
    return still_to_run(scenes, args.journal) if args.journal else scenes


def _run(args: argparse.Namespace) -> list[journal.Entry]:
    # A TERM must unwind too, or the scenes' directories would stay.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scenes, entries, began = _scenes(args), [], time.monotonic()
    keep, seconds = args.replay is not None and len(scenes) == 1, args.minutes * 60
    for entry in campaign.play_slice(scenes, args.product, args.jobs, seconds, args.patience, keep):
        entries.append(entry)
        if args.journal:
            journal.append(args.journal, entry)
        if entry["logs"] or entry["violations"]:
            print(campaign.describe(entry), flush=True)
        if len(entries) % 100 == 0:
            print(f"{len(entries)} scenes, {time.monotonic() - began:.0f} s", flush=True)
    if waiting := len(scenes) - len(entries):
        print(f"the time is up, and {waiting} scenes have yet to be played")
    return entries


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.summary and not (args.journal and args.journal.exists()):
        parser.error("--summary needs a --journal that exists")
    try:
        entries = [] if args.summary else _run(args)
    except Unavailable as error:
        parser.exit(2, f"{error}\n")
    history = list(journal.read(args.journal)) if args.journal else []
    entries = list(journal.latest(history).values()) if args.journal else entries
    print(journal.summary(entries, history))
    for check, count in campaign.failed_checks(entries).most_common():
        print(f"  {check}: {count}")
    return int(any(entry["violations"] for entry in entries))


if __name__ == "__main__":
    sys.exit(main())
