"""Run the CWL v1.2 conformance suite with the plugin on, and compare with the stock runner.

Exits 1 if a test that passes on stock does not pass with the plugin, or if a test leaves a process
or a container. Stock runs only the tests that did not pass, unless --baseline has their results.

examples:
  python -m conformance.cwl_suite ~/cwl-v1.2 -j2
  python -m conformance.cwl_suite ~/cwl-v1.2 --runner toil-cwl-runner --tags required
  python -m conformance.cwl_suite ~/cwl-v1.2 --containers
"""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path
from unittest import mock

from ..cancellation import MATRIX, judge
from ..engines import Engine, Testbed, Unavailable
from ..engines.containers import IMAGE, NODE_IMAGE
from ..harness import Trial
from ..harness.run import new_interpreter
from ..options import new_parser
from ..runner import Runner
from ..warm import WarmServer
from . import checkout
from .checkout import SuiteTest
from .session import Session

_STAND_INS = {"alpine": IMAGE, "busybox": IMAGE, "debian": IMAGE, "node": NODE_IMAGE}


def _names(text: str) -> set[str]:
    return set(text.split(","))


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("cwl_suite", __doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of cwl-v1.2; it is only read")
    add("--runner", choices=["cwltool", "toil-cwl-runner"], default="cwltool")
    add("--tags", type=_names, metavar="TAG,...", help="only tests with one of these tags")
    add("--only", type=_names, metavar="ID,...", help="only these tests")
    add(
        "--containers",
        action="store_true",
        help="run, in the testbed's Docker, the tests whose images its own can stand in for "
        "(default: all tests, with --no-container)",
    )
    add(
        "--warm",
        action="store_true",
        help="to save time, fork each cwltool from a process that has loaded it and its schemas",
    )
    baseline = parser.add_mutually_exclusive_group().add_argument
    baseline("--baseline", type=Path, metavar="FILE", help="take stock's results from this file")
    baseline("--save-baseline", type=Path, metavar="FILE", help="run only stock, and write it")
    add("-v", "--verbose", action="store_true", help="show cwltest's log")
    return parser


def _stand_in(image: str) -> str | None:
    return _STAND_INS.get(image.rpartition("/")[2].partition(":")[0])


def _provide_images(docker: Engine, tests: list[SuiteTest]) -> list[SuiteTest]:
    """Tag our images with the names that the tests ask for; return the tests that can then run."""
    runnable = [test for test in tests if (images := test.images()) and all(map(_stand_in, images))]
    for image in {image for test in runnable for image in test.images()}:
        docker.call("docker", "tag", str(_stand_in(image)), image)
    return runnable


def _plugin_works(session: Session) -> bool:
    """Without this check, a missing start-up hook would have us compare stock with stock."""
    cell = next(cell for cell in MATRIX if cell.workload.name == "straggler")
    launcher = session.server.launcher if session.server else new_interpreter
    runner = Runner([session.runner], {"CWL_CLEANUP": "1"}, launcher)
    verdict = judge(cell, runner, patience=60)
    if not verdict.clean:
        print(f"CWL_CLEANUP=1 does not protect {session.runner}:", verdict, verdict.log, sep="\n")
    return verdict.clean


def _compare(session: Session, tests: list[SuiteTest], stock: dict[str, str], log: bool) -> int:
    results = session.run(tests, plugin=True)
    if log:
        print(results.log)
    print(f"with the plugin: {results}", *results.leaks, sep="\n", flush=True)
    doubtful = [test for test in tests if results.by_name[test.name] != "passed"]
    if unknown := [test for test in doubtful if test.name not in stock]:
        stock = stock | session.run(unknown, plugin=False).by_name
    for test in doubtful:
        print(f"  {test.name}: {results.by_name[test.name]}; on stock: {stock[test.name]}")
    broken = [test.name for test in doubtful if stock[test.name] == "passed"]
    print(f"{len(broken)} pass on stock but not with the plugin", *broken, sep="\n  ")
    if len(doubtful) == len(tests):
        print("no test passed, so nothing has been shown")
        return 1
    return int(bool(broken or results.leaks))


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if not (args.checkout / checkout.INDEX).is_file():
        parser.error(f"{args.checkout} has no {checkout.INDEX}")
    if args.warm and args.runner != "cwltool":
        parser.error("--warm is for cwltool only")
    try:
        stock = json.loads(args.baseline.read_text()) if args.baseline else {}
        docker = Testbed(args.testbed).up("docker") if args.containers else None
    except (OSError, ValueError, Unavailable) as error:
        parser.exit(2, f"{error}\n")

    with Trial() as scratch, contextlib.ExitStack() as stack:
        # A forked cwltool keeps the server's TMPDIR, and stock leaves directories when it fails.
        with mock.patch.dict(os.environ, TMPDIR=str(scratch.tmp)):
            server = stack.enter_context(WarmServer.start()) if args.warm else None
        suite = checkout.copy(args.checkout, scratch.directory / "suite")
        if not docker:  # A container has its own /tmp.
            checkout.redirect_fixed_path(suite, scratch.tmp)
        tests = [
            test
            for test in checkout.load(suite)
            if (not args.tags or args.tags & test.tags) and test.name in (args.only or {test.name})
        ]
        if docker:
            tests = _provide_images(docker, tests)
        if missing := (args.only or set()) - {test.name for test in tests}:
            parser.error(f"not among the tests that can run: {', '.join(sorted(missing))}")
        if not tests:
            parser.error("no test matches")
        print(f"{len(tests)} tests on {args.runner}", flush=True)
        session = Session(suite, args.runner, docker, args.jobs, server)
        if not args.save_baseline:
            return _compare(session, tests, stock, args.verbose) if _plugin_works(session) else 1
        results = session.run(tests, plugin=False)
        args.save_baseline.write_text(json.dumps(results.by_name, indent=1) + "\n")
        if args.verbose:
            print(results.log)
        print(f"stock: {results}", *results.leaks, sep="\n")
        return 0


if __name__ == "__main__":
    sys.exit(main())
