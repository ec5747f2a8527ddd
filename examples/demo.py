"""Cancel the example under stock cwltool and under cwl-cleanup, and show what each leaves.

demo.sh sets up and runs this. Both runs are under the conformance harness, which sees every
descendant, and ends by pid those that are left.
"""

import signal
import sys
from itertools import zip_longest
from pathlib import Path

from conformance.harness import Outcome, Process, Run, Trial

WORKFLOW = Path(__file__).resolve().with_name("workflow.cwl")
COMMANDS = ("cwltool", "cwl-cleanup run cwltool")


def start(trial: Trial, command: str) -> Run:
    # The cancel comes before the JavaScript step, so only validation would need node.
    argv = [*command.split(), "--disable-js-validation", str(WORKFLOW)]
    return trial.start(argv, {"CWL_CLEANUP": None})


def wait_searching(run: Run) -> None:
    run.wait_until(lambda: run.processes("tail") and run.processes("sleep"), "its search step")


def living(outcome: Outcome) -> list[Process]:
    return [process for process in outcome.left if not process.zombie]


def column(command: str, outcome: Outcome) -> list[str]:
    left = living(outcome)
    return [
        command,
        "-" * len(command),
        "did not exit" if outcome.latency is None else f"exited after {outcome.latency:.2f} s",
        f"processes left running: {len(left)}",
        *(f"  {process.pid:<8}{' '.join(process.command.split())[:28]}" for process in left),
    ]


def main() -> int:
    if sys.platform != "linux":
        sys.exit("The demo needs Linux.")
    print(f"Starting {WORKFLOW.name} twice.", flush=True)
    with Trial() as trial:
        runs = [start(trial, command) for command in COMMANDS]
        for run in runs:
            wait_searching(run)
        print("Both are in mid-step. Sending TERM to each, as a scheduler would.\n", flush=True)
        for run in runs:
            run.signal(signal.SIGTERM)
        stock, ours = outcomes = [run.wait(30) for run in runs]
        for left, right in zip_longest(*map(column, COMMANDS, outcomes), fillvalue=""):
            print(f"{left:<42}{right}".rstrip())
    if living(stock):
        print("\nThe demo has now ended what stock cwltool left.")
    if ours.status != 128 + signal.SIGTERM or ours.left:
        print(f"cwl-cleanup did not end its run cleanly:\n{ours.stderr}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
