"""The full tier: cancel a workflow under a copy of the runner in which one thing is renamed."""

import signal
from collections.abc import Sequence

from ..harness import NeverHappened, Outcome, Trial
from .cases import Case
from .source import copy_with_rename

FELL_BACK, PROTECTED = "fell back", "protected"
BROKEN = "the rename breaks the runner itself"
RUN = ("cwl-cleanup", "run")

_ONLY_PROCESSES = "process is left, but containers and batch jobs were not tracked"


def judge(case: Case, launch: Sequence[str] = RUN) -> tuple[str, bool]:
    """What became of the run, and whether that is right."""
    is_toil = any(name.startswith("toil") for name in (case.need.module, case.part.when or ""))
    with Trial() as trial:
        copy_with_rename(case, library := trial.mkdir("library"))
        env = {
            "PYTHONPATH": str(library),
            "CWL_CLEANUP_GRACE": "2",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        runner = ["toil-cwl-runner", "--retryCount=0"] if is_toil else ["cwltool"]
        argv = [*runner, trial.case("daemon"), "--mark", trial.mark]
        run = trial.start([*launch, *argv], env)
        try:
            run.wait_ready()
        except NeverHappened:
            return _judge_broken(trial, argv, env, run.wait(0))
        run.signal(signal.SIGTERM)
        return judge_cancel(run.wait())


def judge_cancel(outcome: Outcome) -> tuple[str, bool]:
    """For a run that was sent TERM in mid-step."""
    ours = [line for line in outcome.stderr.splitlines() if "cwl-cleanup: " in line]
    warnings = sum("For now it runs under one keeper" in line for line in ours)
    verdict = _ONLY_PROCESSES if warnings else ("nothing is left running", "nothing else is left")
    if fault := _fault(outcome):
        return fault, False
    if outcome.status != 128 + signal.SIGTERM:
        return f"exit status {outcome.status}", False
    if warnings > 1 or not (ours and ours[-1].endswith(verdict)):
        return f"it said: {' / '.join(ours)}", False
    return FELL_BACK if warnings else PROTECTED, True


def _fault(outcome: Outcome) -> str | None:
    if left := [process for process in outcome.left if not process.zombie]:
        return f"left {', '.join(map(str, left))}"
    return "crashed in our code" if "/cwl_cleanup/" in outcome.stderr else None


def _judge_broken(
    trial: Trial, argv: Sequence[object], env: dict[str, str], ours: Outcome
) -> tuple[str, bool]:
    try:
        trial.start(argv, env).wait_ready()
    except NeverHappened:
        fault = f"left {ours.left}" if ours.left else None
        return fault or BROKEN, not fault
    return f"stock starts its step, and we do not:\n{ours.stderr}", False
