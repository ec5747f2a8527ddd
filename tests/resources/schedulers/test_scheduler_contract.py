"""The rules that every scheduler with commands must keep. A new one needs a line in `LISTINGS`."""

import itertools
import json
import os
import time
from pathlib import Path

import pytest
from stand_in_queue import Queue
from support import ended, python

from cwl_cleanup.resources.batch import records as batch_records
from cwl_cleanup.resources.batch.schedulers import SCHEDULERS, labels

DAY = 86400
# The warden's own code, in a process of its own, because a reactor reaps every child.
END_THEM = """
    import json, sys
    from cwl_cleanup.system.registry import RunFolder
    from cwl_cleanup.core.report import Findings
    from cwl_cleanup.resources.batch.queue import BatchJobs
    from cwl_cleanup.resources.interface import TeardownContext
    from cwl_cleanup.system.reactor import Reactor
    from cwl_cleanup.teardown.registered import RunResources

    BatchJobs.confirm_within = patience = float(sys.argv[1])
    reactor, findings, folder = Reactor(), Findings(), RunFolder("folder", sys.exit)
    resources = RunResources(folder, TeardownContext(reactor, findings, dict))
    resources.read_folder()
    reactor.run(resources.end_now(sorted(folder.resources()), reactor.after(patience)))
    print(json.dumps([findings.resources, sorted(folder.resources()), findings.spared]))
"""


def end(trial, records, patience=30, age=0, env=None):
    """The one outcome, and the keys that are still registered."""
    for key, record in records.items():
        path = trial.mkdir("folder") / f"resource-{key}.json"
        path.write_text(json.dumps({"version": 1, "resource": record}))
        os.utime(path, (time.time() - age,) * 2)
    (outcome,), registered, spared = json.loads(
        ended(python(trial, END_THEM, str(patience), env=env)).stdout
    )
    return {**outcome, "spared": [each["name"] for each in spared]}, registered


@pytest.fixture(params=[name for name in SCHEDULERS if name != "kubernetes"])
def queue(request, trial):
    return Queue(trial, request.param)


@pytest.fixture
def slurm(trial):
    return Queue(trial, "slurm")


def test_it_cancels_our_jobs_in_one_call_and_no_others(trial, queue):
    queue.submit("111")
    outcome, registered = end(trial, {job: queue.submit(job) for job in ("11", "12")})
    assert queue.calls.read_text() == "11 12\n"
    assert (outcome["name"], outcome["state"]) == ("11, 12", "gone")
    assert (registered, queue.holds("111")) == ([], True)


def test_only_the_job_that_is_still_listed_is_named_and_stays_registered(trial, queue):
    queue.write(queue.cancel, "rm -f 11")
    outcome, registered = end(trial, {job: queue.submit(job) for job in ("11", "12")}, 1)
    assert (outcome["name"], outcome["state"], registered) == ("12", "unconfirmed", ["12"])


@pytest.mark.parametrize("script", ["exit 1", "exec sleep 1000"], ids=["fails", "hangs"])
def test_one_that_cannot_tell_proves_nothing_and_nothing_is_cancelled(trial, queue, script):
    queue.write(queue.listing, script)
    outcome, registered = end(trial, {"a": queue.submit("11")}, 0.2)
    assert (outcome["state"], registered, queue.holds("11")) == ("unconfirmed", ["a"], True)


def test_an_id_that_it_could_never_list_is_not_taken_for_gone(trial, queue):
    outcome, registered = end(trial, {"a": batch_records.new_record(queue.scheduler, "x")}, 0.2)
    assert (outcome["state"], registered) == ("unconfirmed", ["a"])


def test_what_another_cluster_lists_or_lacks_proves_nothing(trial, queue):
    elsewhere = {SCHEDULERS[queue.scheduler].variables[0]: "another"}
    records = {job: queue.submit(job) for job in ("11", "12")}
    queue.put("11")
    (queue.jobs / "12").unlink()
    outcome, registered = end(trial, records, 1, env=elsewhere)
    assert (outcome["state"], registered) == ("unconfirmed", ["11", "12"])
    assert not queue.calls.exists()


def test_a_cluster_that_lists_our_label_is_ours_whatever_the_variables(trial, slurm):
    outcome, _ = end(trial, {"a": slurm.submit("11")}, env={"SLURM_CONF": "another"})
    assert (outcome["state"], slurm.holds("11")) == ("gone", False)


def test_a_record_from_a_grid_engine_job_is_accepted_outside_it(trial, monkeypatch):
    monkeypatch.setenv("SGE_CELL", "default")
    trial.env.pop("SGE_CELL", None)
    queue = Queue(trial, "grid_engine")
    record = queue.submit("11", age=DAY)
    (queue.jobs / "11").unlink()
    assert end(trial, {"a": record})[1] == []


@pytest.mark.parametrize("field", ["{};budget=low", "site: {}", "{}2026", "replaced", "a\n7 {}"])
def test_what_a_site_does_to_the_comment_does_not_hide_our_job(trial, slurm, field):
    record = slurm.submit("11")
    slurm.put("11", label=field.format(record["label"]))
    slurm.put("12", label=field.format(labels.new("another-run", 7, 11)))
    assert end(trial, {"a": record})[1] == []
    assert slurm.calls.read_text() == "11\n"


@pytest.mark.parametrize("scheduler", ["slurm", "grid_engine", "lsf", "htcondor"])
def test_a_label_among_other_text_finds_a_job_with_no_known_id(trial, scheduler):
    queue = Queue(trial, scheduler)
    record = {**queue.submit("11"), "id": None}
    queue.put("11", label=f"[site] {record['label']};budget=low")
    queue.put("111", label=f"[site] {record['label']}1;budget=low")
    assert end(trial, {"a": record})[1] == []
    assert queue.calls.read_text() == "11\n"


@pytest.mark.parametrize("label", ["replaced", labels.new("another-run", 7, 1)])
def test_a_job_that_only_its_comment_speaks_against_is_named_and_left(trial, slurm, label):
    record = {**slurm.submit("11"), "id": None if label == "replaced" else "11"}
    slurm.put("11", label=label)
    outcome, registered = end(trial, {"a": record}, 1)
    assert (outcome["state"], registered, slurm.holds("11")) == ("unconfirmed", ["a"], True)


@pytest.mark.parametrize(
    ("scheduler", "refusal"),
    [
        ("slurm", "scancel: error: Kill job error on job id 11: Invalid job id specified"),
        ("grid_engine", "denied: job 11 does not exist"),
        ("torque", "qdel: Unknown Job Id 11.server"),
        ("lsf", "Job <11>: Job has already finished"),
    ],
)
def test_a_new_job_that_is_not_listed_is_gone_once_its_cancel_is_accepted(
    trial, scheduler, refusal
):
    queue = Queue(trial, scheduler)
    records = {"new": queue.submit("11"), "old": queue.submit("12", age=DAY)}
    queue.write(queue.listing, "true")
    assert end(trial, records)[1] == []
    assert (queue.holds("11"), queue.holds("12")) == (False, True), "an old id may be another's"
    queue.write(queue.cancel, f"echo '{refusal}' >&2; exit 1")
    assert end(trial, records)[1] == []


def test_a_new_job_that_is_neither_listed_nor_cancelled_is_named(trial, slurm):
    slurm.write("squeue", "true")
    slurm.write("scancel", "echo Unable to contact slurm controller >&2; exit 1")
    outcome, registered = end(trial, {"a": slurm.submit("11")}, 0.2)
    assert (outcome["name"], outcome["state"], registered) == ("11", "unconfirmed", ["a"])


def test_a_submission_that_was_cut_off_and_is_not_listed_yet_is_named(trial, slurm):
    receipt = str(trial.write("receipt", "begun\n"))
    slurm.write("squeue", "true")
    outcome, registered = end(
        trial, {"a": {**slurm.submit("11"), "id": None, "receipt": receipt}}, 1
    )
    assert (outcome["state"], registered) == ("unconfirmed", ["a"])


@pytest.mark.parametrize(
    ("timed_out", "age", "is_named"), [(True, 0, True), (False, 0, False), (True, DAY, False)]
)
def test_a_submission_that_timed_out_is_named_while_the_listing_may_lag(
    trial, slurm, timed_out, age, is_named
):
    slurm.write("squeue", "true")
    record = {**slurm.submit("11", age=age), "id": None, "timed_out": timed_out}
    outcome, _ = end(trial, {"a": record, "b": slurm.submit("12")})
    assert (outcome["state"], outcome["spared"]) == ("gone", [record["name"]] * is_named)


def test_a_listing_that_shows_a_later_job_does_not_lag_behind_a_timed_out_one(trial, slurm):
    failed = {**slurm.submit("11", age=5), "id": None, "name": "failed", "timed_out": True}
    (slurm.jobs / "11").unlink()
    assert end(trial, {"a": failed, "b": slurm.submit("12")})[0]["spared"] == []


def test_an_unlisted_id_goes_to_several_clusters_only_with_its_name(trial, slurm):
    slurm.write("squeue", "true")
    end(trial, {"a": {**slurm.submit("11"), "address": ["--clusters=a,b"]}})
    assert slurm.calls.read_text() == f"--clusters=a,b --user={os.getuid()} --name=toil_job_7 11\n"


def test_an_id_that_has_come_round_is_left_alone_and_our_job_is_gone(trial, queue):
    record = queue.submit("11", age=DAY)
    queue.put("11", name="my-thesis")
    outcome, registered = end(trial, {"a": record})
    assert (outcome["state"], registered, queue.holds("11")) == ("gone", [], True)


def test_a_released_record_is_acted_on_only_by_name_and_submit_time(trial, queue):
    queue.put("11", age=DAY)
    queue.put("12")  # It may be ours and requeued, or a later run's.
    queue.put("13", name="my-thesis")
    records = {job: batch_records.new_record(queue.scheduler, job) for job in ("11", "12", "13")}
    outcome, registered = end(trial, records, 1, age=DAY)
    assert (outcome["name"], outcome["state"], registered) == ("12", "unconfirmed", ["12"])
    assert [queue.holds(job) for job in records] == [False, True, True]


def test_a_job_with_no_known_id_is_cancelled_by_label_and_only_named_without(trial, queue):
    record = {**queue.submit("11"), "id": None}
    queue.put("12", label=labels.new("another-run", 7, 11))
    outcome, registered = end(trial, {"a": record}, 1)
    wanted = ("gone", [], False) if queue.has_labels else ("unconfirmed", ["a"], True)
    assert (outcome["state"], registered, queue.holds("11")) == wanted
    assert queue.holds("12")


def test_a_slow_cancel_goes_on_while_the_list_shrinks_and_polls_stay_rare(trial, slurm):
    slurm.write("scancel", 'for id; do sleep 0.3; rm "$id"; done')
    slurm.write("squeue", f"date +%s.%N >>{trial.directory}/polls; cat * 2>/dev/null; true")
    outcome, registered = end(trial, {str(n): slurm.submit(str(n)) for n in range(10, 40)}, 1.5)
    assert (outcome["state"], outcome["count"], registered) == ("gone", 30, [])
    assert [event["action"] for event in outcome["events"]] == ["scancel", "gone"]
    polls = list(map(float, (trial.directory / "polls").read_text().split()))[4:]
    assert min(later - earlier for earlier, later in itertools.pairwise(polls)) >= 1


def test_only_a_job_that_is_accounted_for_is_over_during_its_epilog(trial, slurm):
    worker = {"argv": ["false"], "number": 1, "job": "a job"}
    records = {job: {**slurm.submit(job, state="COMPLETING"), "worker": worker} for job in "12"}
    records["2"]["is_silent"] = True
    outcome, registered = end(trial, records, 2.5)
    assert (outcome["name"], registered) == ("2", ["2"])


def test_an_id_goes_only_to_the_slurm_cluster_that_lists_it_as_ours(trial, slurm):
    record = {**slurm.submit("11"), "id": None, "address": ["--clusters=a,b"]}
    listing = "echo CLUSTER: a; printf '11\\037RUNNING\\0371\\037x\\037\\n'; echo CLUSTER: b"
    slurm.write("squeue", f'case "$*" in *--clusters=a,b*) {listing}; cat *;; esac; true')
    assert end(trial, {"a": record})[1] == []
    assert slurm.calls.read_text() == "--clusters=b 11\n"


@pytest.mark.parametrize(
    ("options", "is_labelled", "address"),
    [
        ([], True, []),
        (["--comment", "mine"], False, []),
        (["--comment=mine", "-M", "c2"], False, ["--clusters=c2"]),
        (["--clusters=c2,c3"], True, ["--clusters=c2,c3"]),
        (["-Mc2"], True, ["--clusters=c2"]),
    ],
)
def test_slurms_label_replaces_nothing_of_the_users(options, is_labelled, address):
    request = ["sbatch", "-J", "toil_job_1_x", *options, "--wrap=exec worker"]
    labelled = ["sbatch", *["--comment=ours"] * is_labelled, *request[1:]]
    wanted = (labelled, "toil_job_1_x", is_labelled, address)
    assert SCHEDULERS["slurm"].label(request, "ours") == wanted


def test_what_toil_makes_up_for_a_failed_bsub_is_no_id():
    assert [SCHEDULERS["lsf"].is_id(text) for text in ("42", "NOT_SUBMITTED_42")] == [True, False]


def test_an_earlier_releases_htcondor_job_is_asked_for_at_the_schedd_that_toil_used(trial):
    queue, address = Queue(trial, "htcondor"), ["-pool", "pool", "-name", "schedd"]
    queue.write("condor_q", 'case "$*" in "-pool pool -name schedd "*) cat *;; esac; true')
    assert end(trial, {"a": {**queue.submit("11"), "address": address}})[1] == []
    assert queue.calls.read_text() == "-pool pool -name schedd 11\n"


@pytest.mark.parametrize("name", SCHEDULERS)
def test_toil_has_the_batch_system_that_it_names(name, toil):
    import toil.batchSystems

    sources = Path(toil.batchSystems.__path__[0]).glob("*.py")
    declaration = f"class {SCHEDULERS[name].toil_batch_system}("
    assert any(declaration in source.read_text() for source in sources)


def test_a_dead_leaders_warden_ends_its_jobs(trial, queue):
    source = """
        import json, os, sys, cwl_cleanup
        from cwl_cleanup.client import context
        with cwl_cleanup.Scope():
            context.current().register(json.loads(sys.argv[1]))
            os.kill(os.getpid(), 9)
    """
    assert not python(trial, source, json.dumps(queue.submit("11"))).wait_empty()
    assert "batch-job 11" in ended(trial.start(["cwl-cleanup", "report"])).stdout
    assert not queue.holds("11")
