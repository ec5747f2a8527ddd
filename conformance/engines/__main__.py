"""Start or stop the test engines. Most need root, and the packages of testbed/install.sh."""

import argparse
import sys
from pathlib import Path

from . import ALL_CLUSTERS, ENGINES, Testbed, Unavailable


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance.engines", description=__doc__)
    parser.add_argument("--testbed", type=Path, help="the state directory (default: $CWL_TESTBED)")
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="start engines, or say why they cannot start")
    usual = [name for name in ENGINES if name not in ALL_CLUSTERS]
    up.add_argument(
        "names",
        nargs="*",
        metavar="ENGINE",
        help=f"default: {' '.join(usual)}; only if named: {' '.join(ALL_CLUSTERS)}",
    )
    commands.add_parser("down", help="stop all the engines in the state directory")
    args = parser.parse_args()
    testbed = Testbed(args.testbed)

    if args.command == "down":
        try:
            testbed.down()
        except (Unavailable, RuntimeError) as error:
            parser.exit(1, f"{error}\n")
        return 0

    if unknown := set(args.names) - set(ENGINES):
        parser.error(f"no such engine: {', '.join(sorted(unknown))}")
    status = 0
    for name in args.names or usual:
        try:
            testbed.up(name)
            print(f"{name} is up")
        except Unavailable as error:
            print(error, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
