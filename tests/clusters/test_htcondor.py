"""Toil on a real HTCondor, where the leader has only the Python bindings."""

import signal

import pytest

from conformance.clusters import Leader, Workload, latest_report, toil_command
from conformance.engines.cluster import HEAD

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]


@pytest.mark.parametrize("schedd", [{}, {"COLLECTOR": "head", "SCHEDD": "head"}], ids=str)
def test_our_jobs_are_removed_without_the_commands_and_a_lookalike_is_not(start_bed, schedd):
    bed = start_bed("htcondor")
    lookalike = "executable=/bin/true\nhold=true\n+IsToilJob=True\n+ToilJobID=1\nqueue\n"
    bed.run(HEAD, "condor_submit", bed.write("theirs.sub", lookalike))
    theirs = bed.jobs()
    bed.mkdir("bin")
    for command in ("condor_q", "condor_rm"):
        bed.write(f"bin/{command}", "#!/bin/sh\nexit 127\n", 0o755)
    env = {f"TOIL_HTCONDOR_{name}": value for name, value in schedd.items()}
    env["PATH"] = f"{bed.home}/bin:{bed.bin}:/usr/bin:/bin"
    work = Workload(bed, 5)
    toil = toil_command(bed, bed.job_store(), work.document)
    leader = Leader(bed, ["cwl-cleanup", "run", *toil], env)
    leader.wait_until(lambda: len(work.notices()) == 4 and len(bed.jobs()) == 6, "a full queue")
    leader.signal(signal.SIGTERM)
    assert leader.wait() is not None, leader.log
    assert (bed.jobs(), latest_report(bed)["unconfirmed"]) == (theirs, []), leader.log
    assert set(work.notices().values()) == {1}
