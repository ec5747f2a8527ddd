"""Whoever waits for another process waits for longer than that process may take."""

import pytest

from cwl_cleanup.core import limits
from cwl_cleanup.resources.containers.builds import Build
from cwl_cleanup.resources.containers.container import Containers
from cwl_cleanup.resources.containers.execs import Exec
from cwl_cleanup.resources.processes.tree import Processes

FILES = limits.FILE_SYSTEM_ANSWERS_WITHIN + limits.MEASURING_TAKES_UP_TO
FIRST_LOOK = max(limits.PROOF_TAKES_UP_TO, Processes.confirm_within, Exec.confirm_within)

# What the waiter allows, and what the other may take.
RELATIONS = {
    "processes, for their helpers": (Processes.confirm_within, limits.HELPERS_FOLLOW_WITHIN),
    "a container, for its client": (Containers.confirm_within, limits.CLIENT_EXITS_WITHIN),
    "a step, for a nested run's containers": (
        limits.NESTED_RUN_ENDS_WITHIN,
        Containers.confirm_within,
    ),
    "a step, for a nested run's processes": (
        limits.NESTED_RUN_ENDS_WITHIN,
        Processes.confirm_within,
    ),
    "a step, for a nested run's KILL": (limits.PROOF_TAKES_UP_TO, limits.NESTED_RUN_ENDS_WITHIN),
    "a leader, for a submission": (limits.LAUNCH_TAKES_UP_TO, limits.SUBMISSION_TAKES_UP_TO),
    "a leader, for a stuck worker": (limits.WORKER_EXITS_WITHIN, limits.TOIL_UNWINDS_WITHIN),
    "a pod, for its containers": (limits.POD_GETS_BEYOND_GRACE, Containers.confirm_within),
    "a dead leader's warden, for the workers": (
        limits.JOBS_GET_BEYOND_GRACE,
        limits.WORKER_ANSWERS_WITHIN,
    ),
    "`cancel` on another host, for a look and an answer": (
        limits.RUN_ANSWERS_WITHIN,
        limits.RUN_LOOKS_EVERY + limits.LOOP_ANSWERS_WITHIN,
    ),
    "`ps` on another host, for two signs of life": (
        limits.LOST_AFTER,
        2 * (limits.SIGN_OF_LIFE_EVERY + limits.RUN_LOOKS_EVERY),
    ),
    "a warden, for an epilogue's open and write": (
        limits.EPILOGUE_TAKES_UP_TO,
        2 * limits.JOB_STORE_ANSWERS_WITHIN,
    ),
}


@pytest.mark.parametrize("relation", RELATIONS)
def test_the_wait_is_the_longer(relation):
    allowed, taken = RELATIONS[relation]
    assert allowed > taken


@pytest.mark.parametrize("allowance", [0, 10, 3600])
def test_each_of_ours_outwaits_the_one_below_it(allowance):
    keeper = allowance + FIRST_LOOK + Containers.confirm_within + Build.confirm_within
    assert limits.keeper_reports_within(allowance) > keeper
    assert limits.worker_needs(allowance) > limits.keeper_reports_within(allowance)
    assert limits.step_is_over_within(allowance) > limits.keeper_reports_within(allowance) + keeper
    rest = FILES + limits.EPILOGUE_TAKES_UP_TO
    assert limits.run_is_over_within(allowance) > limits.step_is_over_within(allowance) + rest
