"""Run cwltool's own tests with the plugin on, and rerun those that fail with it off.

The tests of the installed cwltool, and what they import, are fetched with pip; this environment is
not changed. They run in a network namespace of their own, with no container engine on PATH.
Exits 1 if a test fails only with the plugin, and 2 if there is no result.

examples:
  python -m conformance.cwltool_suite -j2 --work ~/cwltool-tests
  python -m conformance.cwltool_suite --work ~/cwltool-tests -- tests/test_js_sandbox.py -x
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..harness import Trial
from ..options import positive
from . import prepare
from .prepare import NoResult

_NEED_NETWORK = "test_udocker or test_content_type or test_bioconda or test_biocontainers"
_PROGRESS_EVERY = 30


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.cwltool_suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-j", "--jobs", type=positive, default=1, metavar="N", help="run N at a time (default: 1)")
    add("--work", type=Path, metavar="DIR", help="keep the tests and pytest's logs there")
    add(
        "--timeout",
        type=positive,
        default=300,
        metavar="SECONDS",
        help="the limit for one test (default: 300)",
    )
    add("pytest", nargs="*", metavar="ARGUMENT", help="for pytest; put -- before an option")
    return parser


def _read(results: Path) -> dict[str, str]:
    lines = (line.partition("\t") for line in results.read_text().splitlines())
    return {test: outcome for outcome, _, test in lines}


def _run(work: Path, side: str, arguments: Sequence[str], jobs: int) -> dict[str, str]:
    """The outcome of each test, on the side "plugin" or "stock"."""
    results, log = work / f"{side}.tsv", work / f"{side}.log"
    results.write_text("")
    with Trial() as trial:
        env = {
            "CWL_CLEANUP": "1" if side == "plugin" else None,
            "PATH": prepare.path_without_engines(trial.mkdir("path")),
            "DOCKER_HOST": f"unix://{trial.directory}/no-engine",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # A script's neighbours can be imported, so it runs from a copy that has none.
        driver = shutil.copy(Path(__file__).with_name("driver.py"), trial.mkdir("driver"))
        command = [*prepare.without_network(), sys.executable, driver, work, results]
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--rootdir=.", *arguments]
        runs = [
            trial.start([*command, str(shard), str(jobs), *options], env) for shard in range(jobs)
        ]
        for run in runs:
            while not run.exited(within=_PROGRESS_EVERY):
                print(f"{side}: {dict(Counter(_read(results).values()))}", flush=True)
        outcomes = [run.wait() for run in runs]
    log.write_text("".join(outcome.stdout + outcome.stderr for outcome in outcomes))
    if broken := next((outcome for outcome in outcomes if outcome.status), None):
        raise NoResult(f"the tests did not run to the end\n{broken.stdout[-2000:]}{broken.stderr}")
    return _read(results)


def _compare(work: Path, args: argparse.Namespace) -> int:
    prepare.fetch(work)
    limit = f"--timeout={args.timeout}"
    plugin = _run(work, "plugin", [limit, "-k", f"not ({_NEED_NETWORK})", *args.pytest], args.jobs)
    failed = [test for test, outcome in plugin.items() if outcome == "failed"]
    stock = _run(work, "stock", [limit, *failed], min(args.jobs, len(failed))) if failed else {}
    broken = sorted(test for test in failed if stock.get(test) != "failed")
    for test in broken:
        print(f"fails only with the plugin: {test}")
    counts = Counter(plugin.values())
    print(
        f"{counts['passed']} passed, {counts['skipped']} skipped, "
        f"{len(failed) - len(broken)} fail on both, {len(broken)} fail only with the plugin"
    )
    if not counts["passed"] and not broken:
        raise NoResult("no test passed, so nothing has been shown")
    return int(bool(broken))


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="cwltool-suite-") as temporary:
            work = Path(args.work or temporary).resolve()
            work.mkdir(parents=True, exist_ok=True)
            return _compare(work, args)
    except (NoResult, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    sys.exit(main())
