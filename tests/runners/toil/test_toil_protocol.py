"""The lease and the acknowledgements, without workers."""

import threading
import time

import pytest

from cwl_cleanup.core.report import Findings
from cwl_cleanup.runners.toil.lease import Lease


def leader(beat, attempt=0):
    return {"beat": beat, "attempt": attempt}


def watch(lease, seconds, read):
    """The second at which the worker gives up, looking once a second."""
    return next((now for now in seconds if lease.observe(read(now), now, poll=1)), None)


def test_the_lease_runs_out_only_when_the_beat_stops():
    assert watch(Lease(10, 0, 0), range(1, 200), lambda now: leader(min(now, 100))) == 110
    assert watch(Lease(None, 0, 0), range(1, 9999), lambda now: leader(1)) is None


def test_time_in_which_the_store_was_unreadable_or_slow_does_not_count():
    lease = Lease(10, 0, 0)
    assert watch(lease, range(1, 5), lambda now: leader(1)) is None
    for now in range(5, 500):
        lease.unreadable(now)
    assert watch(lease, [500, 900], lambda now: leader(1)) is None
    assert watch(lease, range(901, 950), lambda now: None) is None
    assert watch(lease, range(950, 999), lambda now: leader(1)) == 953


def test_a_store_that_stays_away_has_vanished():
    assert watch(Lease(None, 0, 0), range(1, 999), lambda now: None) == 75


def test_a_later_attempt_supersedes_and_an_earlier_one_does_not():
    assert Lease(10, 1, 0).observe(leader(1, attempt=2), 1, 1).kind == "superseded"
    assert Lease(10, 1, 0).observe(leader(1, attempt=0), 1, 1) is None


@pytest.fixture
def mailbox(tmp_path, toil):
    from toil.common import Config, Toil

    from cwl_cleanup.runners.toil.mailbox import Mailbox

    Toil.getJobStore(f"file:{tmp_path}/store").initialize(Config())
    return Mailbox(f"file:{tmp_path}/store", "run")


def status(state, host="node"):
    return {
        "state": state,
        "host": host,
        "needs": None,
        "cause": None,
        "findings": Findings().to_record(),
    }


def test_5000_acknowledgements_are_collected_inside_the_deadline(mailbox):
    from cwl_cleanup.runners.toil.acknowledgements import collect
    from cwl_cleanup.runners.toil.job import Job

    jobs = [Job(issue_number, f"job {issue_number}") for issue_number in range(5010)]
    for job in jobs[:5000]:
        mailbox.write_worker_status(job.issue_number, status("started"))
    workers = threading.Thread(
        target=lambda: [mailbox.write_worker_status(n, status("ended")) for n in range(5000)]
    )
    withdrawn, deadline = [], time.monotonic() + 24  # the default for this many jobs
    workers.start()
    collect(mailbox, jobs, lambda job: time.monotonic() > deadline, withdrawn.append)
    workers.join()
    assert {job.answer for job in jobs[:5000]} == {"acknowledged"}
    assert withdrawn == [jobs[5000:]], "queued jobs are withdrawn in one batch"


def test_a_worker_that_never_answers_is_kept_until_its_deadline(mailbox):
    from cwl_cleanup.runners.toil.acknowledgements import collect
    from cwl_cleanup.runners.toil.job import Job

    job, seen = Job(1, "frozen"), []
    mailbox.write_worker_status(1, status("started", "n2"))
    collect(mailbox, [job], lambda job: seen.append(job.answer) or len(seen) > 3, pytest.fail)
    assert set(seen) == {"awaited"}
    assert (job.answer, job.host) == ("silent", "n2")
