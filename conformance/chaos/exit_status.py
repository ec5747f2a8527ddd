"""Whether something that a trial did accounts for the status of a run that failed."""

from signal import SIGINT

from ..endings import status_after
from ..harness import Outcome
from .disturbance import Disturbance
from .faults import KILLS
from .plan import Plan

_TIMED_OUT = 124
_UNSUPPORTED = 33


def is_explained(plan: Plan, done: Disturbance, outcome: Outcome) -> bool:
    signals = [ending.signal for ending in done.sent]
    if outcome.status in (1, 2) and ran_out_of_descriptors(plan, outcome.stderr):
        return True
    if outcome.status == 1:
        # A failure or a kill may end the run before the signal is heard.
        is_booting = SIGINT in signals and _interrupted_while_booting(outcome.stderr)
        return plan.workflow.fails or done.did(*KILLS) or is_booting
    if outcome.status == _UNSUPPORTED:
        # cwltool takes a `docker inspect` that was ended for a sign that the image is missing.
        return done.did("kill-keeper") and "Docker is required to run this tool" in outcome.stderr
    if outcome.status == _TIMED_OUT:
        return plan.ending == "timeout"
    # A TERM that comes before the handlers are installed kills Python, as it does on stock.
    return any(outcome.status in (status_after(number), -number) for number in signals)


def ran_out_of_descriptors(plan: Plan, log: str) -> bool:
    return plan.max_files is not None and "Too many open files" in log


def _interrupted_while_booting(log: str) -> bool:
    """Python exits 1 when INT arrives before it has reached the program."""
    return "KeyboardInterrupt" in log and ("Fatal Python error" in log or "cwl" not in log)
