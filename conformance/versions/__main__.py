"""Run the leak matrix and a rerun after a cancel, on each supported runner and Python.

Toil 7 and Debian 12's cwltool must run unpatched, under one keeper. It needs uv, which finds or
fetches the other Pythons. The environments and a journal stay in --directory, and a check that has
passed is not run again: remove the journal after a change, or the directory to get new releases.
Exits 1 unless every chosen check has passed.

examples:
  python -m conformance.versions -j2
  python -m conformance.versions --rows 'toil-8.0/*' --only '*/TERM'
  python -m conformance.versions --branches
"""

import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

from ..harness import NeverHappened
from ..options import new_parser, pool
from . import environments
from .checks import checks_of
from .journal import Journal
from .rows import BRANCHES, RELEASES, Environment, Row


def _build(rows: list[Row], directory: Path) -> dict[Environment, str]:
    wheel, versions = environments.build_wheel(directory), {}
    for environment in dict.fromkeys(row.environment for row in rows):
        try:
            versions[environment] = environments.build(environment, directory, wheel)
        except environments.NotBuilt as error:
            print(f"{environment.name} is not built: {error}", flush=True)
    return versions


def main() -> int:
    parser = new_parser("versions", __doc__)
    add = parser.add_argument
    add("--directory", type=Path, default=Path(".venv-versions"), metavar="DIR")
    add("--rows", default="*", metavar="GLOB", help="only rows like 'toil-9.*/toil-cwl-runner'")
    add("--only", default="*", metavar="GLOB", help="only checks like 'daemon/*' or 'restart'")
    add("--branches", action="store_true", help="try the runners' main branches instead")
    add("--minutes", type=float, default=float("inf"), help="start no check after that long")
    args = parser.parse_args()
    due, directory = time.monotonic() + 60 * args.minutes, args.directory.resolve()
    rows = [r for r in (BRANCHES if args.branches else RELEASES) if fnmatchcase(str(r), args.rows)]
    # Every row gets its first check before any gets its second.
    numbered = [(n, row, name) for row in rows for n, name in enumerate(checks_of(row))]
    chosen = [task[1:] for task in sorted(numbered, key=lambda task: task[0])]
    chosen = [(row, name) for row, name in chosen if fnmatchcase(name, args.only)]
    if not chosen:
        parser.error("no check matches")
    directory.mkdir(parents=True, exist_ok=True)
    journal = Journal(directory / "journal.jsonl")
    waiting = [task for task in chosen if not journal.has_passed(*task)]
    versions = _build([row for row, _ in waiting], directory) if time.monotonic() < due else {}

    def run(task: tuple[Row, str]) -> None:
        row, name = task
        if row.environment in versions and time.monotonic() < due:
            try:
                problem = checks_of(row)[name](environments.runner_of(row, directory))
            except NeverHappened as error:
                problem = str(error)
            journal.add(row, name, versions[row.environment], problem)
            print(f"{row!s:<30}{name:<24}{problem or 'clean'}", flush=True)

    with pool(args.jobs) as executor:
        list(executor.map(run, waiting))
    print(f"\n{journal.table(rows)}")
    return int(not all(journal.has_passed(*task) for task in chosen))


if __name__ == "__main__":
    sys.exit(main())
