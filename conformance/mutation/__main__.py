"""Rename each thing that we rely on in a runner, and see what the plugin makes of it.

By default each rename is made in memory, in a fork, and must be noticed before any patch runs.
With --workflows it is made in a copy of the sources, and a workflow is then cancelled: nothing may
crash in our code, no process may be left, and the verdict may claim no more than was tracked.
That takes several seconds for each case. Exits 1 if any case is wrong.

examples:
  python -m conformance.mutation
  python -m conformance.mutation --workflows --only 'cwltool.job*'
"""

import sys
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ..options import new_parser, pool, positive
from . import in_memory, source, workflow
from .cases import Case, all_cases


def _with_workflows(cases: list[Case], jobs: int) -> Iterator[tuple[Case, str, bool]]:
    with pool(jobs) as executor:
        for case, verdict in zip(cases, executor.map(workflow.judge, cases), strict=True):
            yield case, *verdict


def main() -> int:
    parser = new_parser("mutation", __doc__)
    add = parser.add_argument
    add("--workflows", action="store_true", help="cancel a workflow for each case")
    add("--only", default="*", metavar="GLOB", help="only cases like 'toil.common.*'")
    add("--every", type=positive, default=1, metavar="N", help="only every Nth case")
    args = parser.parse_args()
    cases = [case for case in all_cases() if fnmatchcase(str(case), args.only)][:: args.every]
    if not cases:
        parser.error(f"no case matches {args.only!r}")
    if args.workflows:
        verdicts = _with_workflows(list(filter(source.can_rename, cases)), args.jobs)
    else:
        verdicts = in_memory.judge_all(cases)
    counts: Counter[str] = Counter()
    for case, outcome, is_right in verdicts:
        counts[outcome if is_right else "WRONG"] += 1
        print(f"{'ok' if is_right else 'WRONG':<7}{case}: {outcome}", flush=True)
    print(f"\n{counts.total()} cases: {', '.join(f'{n} {what}' for what, n in counts.items())}")
    return int("WRONG" in counts)


if __name__ == "__main__":
    sys.exit(main())
