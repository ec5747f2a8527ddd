"""The time limits that must agree with one another, in seconds. Every process uses them.

Whoever waits for another process must wait longer than that process may take. Otherwise it would
kill a teardown that is going well, or call it unconfirmed. So only the first group below is
chosen, and the rest is derived. A limit that nobody else depends on stays beside its code.
"""

# What the kernel, the engines and the other servers get.

PROCESSES_DIE_WITHIN = 5.0
"""From KILL to the proof."""
HELPERS_FOLLOW_WITHIN = 3.0
"""For a helper to tidy up, once the processes that it served are gone."""
ENGINE_CONFIRMS_WITHIN = 15.0
"""From the request to remove a container to the proof."""
SCHEDULER_ANSWERS_WITHIN = 5.0
"""For one command about a job that a tool submitted."""
UNUSED_SERVICE_ANSWERS_WITHIN = 1.8
"""For an engine or a scheduler that no step is known to have used. A cancel may wait that long."""
REQUEST_LANDS_WITHIN = 1.0
"""For an engine or a scheduler to act on a request whose client has been killed."""
LATE_WORK_GETS = 2.0
"""The least grace for detached work that is found only when its step's processes have gone."""
FILE_SYSTEM_ANSWERS_WITHIN = 10.0
MEASURING_TAKES_UP_TO = 5.0
"""For the sizes of the outputs that a run leaves on disk."""
JOB_STORE_ANSWERS_WITHIN = 10.0
SUBMISSION_TAKES_UP_TO = 20.0
"""How long a scheduler's submit command is left to finish in a cancel."""
LOOP_ANSWERS_WITHIN = 5.0
"""For a runner or a warden that is well to answer a message, on a crowded machine."""
TOIL_UNWINDS_WITHIN = 10.0
"""For Toil's own way out, in a leader or a worker, once the steps are over."""
MARGIN = 2.0
"""For a message to travel, or a process to start or exit."""

# One step.

CLIENT_EXITS_WITHIN = ENGINE_CONFIRMS_WITHIN / 2
"""Once its container is being removed. The other half is for the listing that follows."""
NESTED_RUN_ENDS_WITHIN = ENGINE_CONFIRMS_WITHIN + MARGIN
"""From being told to hurry. It may have containers of its own."""
PROOF_TAKES_UP_TO = NESTED_RUN_ENDS_WITHIN + PROCESSES_DIE_WITHIN
"""For the slowest resource of a step, after its grace period. All of them end side by side."""
DETACHED_WORK_ENDS_WITHIN = (
    REQUEST_LANDS_WITHIN + UNUSED_SERVICE_ANSWERS_WITHIN + LATE_WORK_GETS + ENGINE_CONFIRMS_WITHIN
)
"""From the end of a step's grace period and of its own teardown."""
# A step's teardown has a first look, one for clients that started late, and one for builds.
_LOOKS = 3


def keeper_reports_within(allowance: float) -> float:
    """From a cancel, for a step with that `steps.allowance`. After that its keeper is killed."""
    return allowance + PROOF_TAKES_UP_TO + (_LOOKS - 1) * ENGINE_CONFIRMS_WITHIN + MARGIN


def step_is_over_within(allowance: float) -> float:
    """The same if its keeper is stuck, and the warden has to do it all again."""
    return 2 * keeper_reports_within(allowance) + PROCESSES_DIE_WITHIN


# Toil.

EPILOGUE_TAKES_UP_TO = 2 * JOB_STORE_ANSWERS_WITHIN + TOIL_UNWINDS_WITHIN
"""For a dead worker's warden to load Toil, open the job store and write to it."""
LAUNCH_TAKES_UP_TO = SUBMISSION_TAKES_UP_TO + PROCESSES_DIE_WITHIN
"""For Toil's thread to come back from a submission, in a cancel."""
WORKER_EXITS_WITHIN = TOIL_UNWINDS_WITHIN + 2 * MARGIN
"""From the end of its steps, even if it is stuck in the job store and has to be forced out."""
WORKER_ANSWERS_WITHIN = 2 * MARGIN
"""Beyond the grace period, for a worker that has not asked for more time."""
JOBS_GET_BEYOND_GRACE = 2 * WORKER_ANSWERS_WITHIN
"""From a dead leader's warden, which has to ask the workers first."""
POD_GETS_BEYOND_GRACE = ENGINE_CONFIRMS_WITHIN + PROCESSES_DIE_WITHIN
"""From Kubernetes, for its worker to say that its steps are gone."""


def worker_needs(allowance: float) -> float:
    """What a worker asks of its leader in a cancel. Only it can name what a hung engine holds."""
    return keeper_reports_within(allowance) + MARGIN


# Other hosts.

RUN_LOOKS_EVERY = 5.0
"""For a cancel request in the shared directory."""
HOME_ANSWERS_WITHIN = 1.0
"""At the end of a run, whose exit it must not hold up."""
SIGN_OF_LIFE_EVERY = 3 * RUN_LOOKS_EVERY
LOST_AFTER = 4 * SIGN_OF_LIFE_EVERY
"""With no sign of life, and no scheduler to ask."""
RUN_ANSWERS_WITHIN = 2 * RUN_LOOKS_EVERY + LOOP_ANSWERS_WITHIN
"""From a cancel request on another host."""

# A whole run.


def run_is_over_within(allowance: float) -> float:
    """From a cancel to the report, unless a big directory or a long queue is still shrinking."""
    files = FILE_SYSTEM_ANSWERS_WITHIN + MEASURING_TAKES_UP_TO
    work = step_is_over_within(allowance) + DETACHED_WORK_ENDS_WITHIN
    return work + files + EPILOGUE_TAKES_UP_TO + MARGIN
