"""Today's code on the job-store records and queued commands that earlier releases wrote."""

import json
import signal
import sys
from pathlib import Path

import pytest
import scenarios
from recordings import context_argument, differences, load, put_entry, raw, resources, worker_config
from scenarios import read_shared, shared_file
from support import as_json, ended, python


@pytest.fixture
def env(trial, toil):
    return scenarios.stand_ins(trial)


@pytest.fixture
def job_store(trial, toil):
    from toil.common import Config, Toil

    config = Config()
    config.jobStore = f"file:{trial.directory}/store"
    Toil.getJobStore(config.jobStore).initialize(config)


def test_a_recorded_worker_command_obeys_a_recorded_cancel(trial, release, env, job_store):
    queued, records = (
        load(trial, release, "slurm_toil"),
        load(trial, release, "local_toil")["job_store"],
    )
    ticket = worker_config(queued["context"])
    leader = {**records["cancelled"]["leader"], "run": ticket["leader"]["id"]}
    shared_file(trial, "cwl-cleanup.leader").write_text(json.dumps(leader))
    argv = [*queued["command"], "--context", context_argument(queued["context"])]
    ended(trial.start(argv, env), 1)
    status = read_shared(trial, f"cwl-cleanup.{leader['run']}.{ticket['number']}")
    assert (status["state"], status["cause"]["kind"]) == ("ended", "leader-request")
    assert not differences(records["cancelled"]["worker"], status, values=False)


def test_a_recorded_context_lets_a_job_start_under_a_live_leader(trial, release, env, job_store):
    placeholder = worker_config(raw(release, "slurm_toil")["context"])["leader"]["owner"]
    (leader,) = trial.start(["sleep", "1000"]).processes()
    context = load(trial, release, "slurm_toil", {placeholder: leader})["context"]
    records = load(trial, release, "local_toil")["job_store"]["running"]
    run_id = records["leader"]["run"] = worker_config(context)["leader"]["id"]
    shared_file(trial, "cwl-cleanup.leader").write_text(json.dumps(records["leader"]))
    source = """
        import base64, pickle, sys
        with pickle.loads(base64.b64decode(sys.argv[1])), open(sys.argv[2]) as status:
            print(status.read())
    """
    name = f"cwl-cleanup.{run_id}.1"
    run = python(trial, source, context_argument(context), shared_file(trial, name), env=env)
    assert not differences(records["worker"], json.loads(ended(run).stdout))
    assert not differences({"state": "ended", "cause": None}, read_shared(trial, name))


def test_reap_runs_a_dead_workers_recorded_acknowledgement(trial, release, env, job_store):
    entry = load(trial, release, "local_toil")["job"]
    put_entry(trial, entry)
    (scratch,) = (Path(r["prefix"]) for r in resources(entry, "directory") if r["exact"])
    scratch.mkdir(parents=True)
    argv = resources(entry, "epilogue")[0]["argv"]
    assert argv[:3] == [sys.executable, "-m", "cwl_cleanup.runners.toil.acknowledge"]
    assert as_json(trial, "reap", env=env)["unconfirmed"] == []
    wanted = {"version": 1, "state": "ended", "host": entry["run.json"]["host"], "needs": None}
    wanted |= {"cause": {"kind": "runner-died"}}
    status = read_shared(trial, f"cwl-cleanup.{argv[4]}.{argv[5]}")
    assert not differences(wanted, status)
    # The step began when it was recorded, so any unused shared memory on this machine is named.
    assert [each for each in status["findings"]["spared"] if "memory" not in each["kind"]] == []
    assert not scratch.exists()


def test_a_new_leader_writes_the_released_records_and_reads_a_workers(trial, release, env):
    slurm, records = (
        load(trial, release, "slurm_toil"),
        load(trial, release, "local_toil")["job_store"],
    )
    gate = trial.write("submit-waits", "")
    leader = scenarios.slurm_leader(trial, env)
    (entry,) = scenarios.entries(trial)
    (job,), (released,) = resources(entry, "batch-job"), resources(slurm["submitting"], "batch-job")
    assert not differences(released, job, values=False) and job["site"] == released["site"]
    assert Path(job["receipt"]).read_text() == slurm["receipts"]["cut_short"]
    gate.unlink()
    scenarios.queued_command(trial, leader)

    status, run_id = records["cancelled"]["worker"], entry["run.json"]["id"]
    shared_file(trial, f"cwl-cleanup.{run_id}.1").write_text(json.dumps(status))
    leader.signal(signal.SIGTERM)
    ended(leader, 128 + signal.SIGTERM)
    report = as_json(trial, "report", run_id, env=env)
    wanted = {"job": "tool.cwl", "host": status["host"], "state": "acknowledged"}
    assert not differences([wanted], report["acknowledgements"])
    (process, *_) = status["findings"]["resources"]
    assert any(not differences(process, resource) for resource in report["resources"])
    written = read_shared(trial, "cwl-cleanup.leader")
    assert written["run"] == run_id
    assert not differences(records["cancelled"]["leader"], written, values=False)
