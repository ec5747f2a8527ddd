"""The lease, the records in the job store and the acknowledgements, without a workflow."""

import json
import signal
import threading
import time

import pytest
from support import ended, python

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


def test_the_wardens_beat_holds_the_lease_of_a_stopped_leader_until_it_stops_too():
    lease, reads = Lease(10, 0, 0), []

    def read(now):
        if lease.is_overdue:
            reads.append(now)
            lease.observe_warden({"beat": min(now, 500)})
        return leader(min(now, 100))

    assert watch(lease, range(1, 999), read) == 509
    assert reads[0] > 102, "a leader that renews on time costs no second read"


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
        mailbox.write_worker_status(job.issue_number, status("started"), 0)
    workers = threading.Thread(
        target=lambda: [mailbox.write_worker_status(n, status("ended"), 0) for n in range(5000)]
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


def test_records_are_spread_over_directories_and_a_released_workers_is_still_found(
    mailbox, tmp_path
):
    mailbox.write_worker_status(2001, status("started", "new"), 0)
    mailbox.write_worker_status(2002, status("started", "released"))
    mailbox.write_worker_status(5, status("started", "either"), 0)
    hosts = [[each["host"] for each in mailbox.read_executions(n)] for n in (2001, 2002, 5, 2003)]
    assert hosts == [["new"], ["released"], ["either"], []]
    folders = {path.suffix: path.parent.name for path in tmp_path.rglob("cwl-cleanup.run.[0-9]*")}
    assert folders == {".2001": "cwl-cleanup.run.d2", ".2002": "shared", ".5": "shared"}


def test_a_later_execution_does_not_answer_for_an_earlier_one(mailbox):
    from cwl_cleanup.runners.toil.job import Job

    job = Job(1, "requeued")
    mailbox.write_worker_status(1, status("started", "n1"), 0)
    mailbox.write_worker_status(1, status("ended", "n2"), 1)
    job.refresh(mailbox)
    assert not job.has_ended
    assert [doubt["host"] for doubt in job.findings()["resources"]] == ["n1"]


def test_a_refused_write_is_tried_again(mailbox, monkeypatch):
    from toil.jobStores.fileJobStore import FileJobStore

    write, refusals = FileJobStore.write_shared_file_stream, [RuntimeError("429")]

    def limited(*arguments):
        if refusals:
            raise refusals.pop()
        return write(*arguments)

    monkeypatch.setattr(FileJobStore, "write_shared_file_stream", limited)
    mailbox.write_worker_status(1, status("started"), 0)
    assert (refusals, len(mailbox.read_executions(1))) == ([], 1)


def test_a_read_that_hangs_makes_a_job_silent_and_never_withdrawn(mailbox, monkeypatch):
    from cwl_cleanup.runners.toil import acknowledgements
    from cwl_cleanup.runners.toil.job import Job

    job, released = Job(1, "unread"), threading.Event()
    monkeypatch.setattr(acknowledgements, "_STORE_ANSWERS_WITHIN", 0.1)
    monkeypatch.setattr(mailbox, "read_executions", lambda number: released.wait() and [])
    acknowledgements.collect(mailbox, [job], lambda job: True, pytest.fail)
    released.set()
    assert job.answer == "silent"


def test_a_restart_learns_of_every_job_that_may_be_running(mailbox):
    from cwl_cleanup.runners.toil.job import Job
    from cwl_cleanup.runners.toil.restart import note_issue

    for number in range(1, 251):
        note_issue(mailbox, number, lambda: [Job(3, "slow")])
    assert mailbox.read_issued_jobs()["numbers"] == [3, *range(200, 300)]


@pytest.fixture
def config(mailbox, tmp_path):
    """That of a worker whose leader is on another host."""
    from cwl_cleanup.core.settings import Settings

    leader = {"id": "run", "host": "elsewhere", "boot": "", "namespace": "", "owner": [1, 1]}
    config = {"version": 1, "number": 1, "name": "job", "attempt": 0, "registry": None}
    where = {"store": f"{tmp_path}/store", "leader": leader, "settings": Settings()._asdict()}
    return config | where


def test_a_worker_that_cannot_write_started_does_not_start_its_job(config, trial):
    source = """
        import sys
        from toil.jobStores.fileJobStore import FileJobStore
        from cwl_cleanup.runners.toil.worker import Worker
        def fail(*arguments):
            raise FileNotFoundError
        FileJobStore.write_shared_file_stream = fail
        with Worker(sys.argv[1]):
            print("the job ran")
    """
    outcome = ended(python(trial, source, json.dumps(config)), 1)
    assert (outcome.stdout, "the job is not started" in outcome.stderr) == ("", True)


def test_after_a_signal_the_grace_period_ends_before_the_pods_does(config, trial):
    source = """
        import signal, sys, threading
        from cwl_cleanup.client import signal_handling
        from cwl_cleanup.runners.toil.worker import Worker
        with Worker(sys.argv[1]):
            cancellation, cut_short = signal_handling.active.cancellation, threading.Event()
            cancellation.subscribe(lambda: cancellation.grace == 0 and cut_short.set())
            signal.raise_signal(signal.SIGTERM)
            print(cut_short.wait(), flush=True)
    """
    run = python(trial, source, json.dumps({**config, "longest_grace": 0.2}))
    assert ended(run, -signal.SIGTERM).stdout == "True\n"
