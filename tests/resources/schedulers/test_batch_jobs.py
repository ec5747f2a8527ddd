"""The schedulers that the testbed lacks, through stand-ins for their commands."""

import pytest
from support import ended, python, stand_in

LISTINGS = {
    "grid_engine": ("qdel", "qstat", "job-ID prior name", "{} 0.5 toil_job r", ""),
    "torque": (
        "qdel",
        "qstat",
        "Job ID  Name  S Queue",
        "{}.head toil_job 0 R batch",
        "{}.head toil_job 0 C batch",
    ),
    "lsf": ("bkill", "bjobs", "JOBID USER STAT", "{} me RUN normal", "{} me EXIT normal"),
    "htcondor": ("condor_rm", "condor_q", "", "{}", ""),
}


@pytest.mark.parametrize("scheduler", LISTINGS)
def test_a_dead_leaders_jobs_are_cancelled_in_one_call(trial, scheduler):
    cancel, queue, head, running, finished = LISTINGS[scheduler]
    after = "\n".join([head, running.format(99), finished.format(11), finished.format(12)])
    trial.write("after", after + "\n")
    trial.write("queue", "\n".join([head, *map(running.format, (11, 12, 99))]) + "\n")
    here = trial.directory
    stand_in(trial, cancel, f'echo "$@" >>{here}/calls; cp {here}/after {here}/queue')
    env = stand_in(trial, queue, f"cat {here}/queue")
    source = """
        import os, sys, cwl_cleanup
        from cwl_cleanup.resources import endpoint_fingerprint as site
        with cwl_cleanup.Scope() as scope:
            job = {"kind": "batch-job", "scheduler": sys.argv[1], "receipt": None}
            for number in ("11", "12"):
                here = site.fingerprint(site.SCHEDULER_VARIABLES, None)
                scope._register({**job, "id": number, "site": here})
            os.kill(os.getpid(), 9)
    """
    run = python(trial, source, scheduler, env=env)
    assert not run.wait_empty()
    assert (here / "calls").read_text() == "11 12\n"
    assert "batch-job 11, 12" in ended(trial.start(["cwl-cleanup", "report"])).stdout
