"""Today's commands on the registry entries, labels and reports that earlier releases wrote."""

import fcntl
import json
import signal
from datetime import datetime, timezone
from pathlib import Path

import pytest
import scenarios
from recordings import differences, load, put_entry, put_history, raw, resources, steps
from releases import FIRST
from scenarios import JOB_ID, read_files
from support import as_json, ended

ENTRIES = [
    ("container_step", "entry"),
    ("adopted_containers", "entry"),
    ("local_toil", "leader"),
    ("local_toil", "job"),
    ("slurm_toil", "submitting"),
    ("slurm_toil", "queued"),
    ("slurm_toil", "settled"),
]


@pytest.fixture
def env(trial):
    return scenarios.stand_ins(trial)


def put_containers(trial, *containers):
    for container in containers:
        trial.write(f"containers/{container['Name']}.json", json.dumps(container))


def containers_left(trial):
    return [container["Name"] for container in read_files(trial.directory / "containers").values()]


def put_scratch(release, entry):
    """Makes the scratch directories that the run would have made."""
    if release == FIRST:
        made = [Path(r["prefix"] + "x" * (not r["exact"])) for r in resources(entry, "directory")]
    else:
        # The first name that the recorded seed of the temporary directories gives.
        made = [Path(resources(entry, "scratch")[0]["series"][1]["prefix"] + "q84449qq")]
    for directory in made:
        directory.mkdir(parents=True, exist_ok=True)
    assert made
    return made


def stand_for(trial, placeholder):
    """A process of the test's own, to take the place of a recorded one."""
    run = trial.start(["sh", "-c", "echo ready; exec sleep 1000"])
    run.wait_line("ready")
    return run, {placeholder: run.processes()[0]}


def reap(trial, env):
    """The exit status must agree with the JSON, whichever way the verdict goes."""
    outcome = trial.start(["cwl-cleanup", "reap", "--json", "--grace=1"], env).wait()
    result = json.loads(outcome.stdout)
    assert (outcome.status, result["skipped"]) == (3 if result["unconfirmed"] else 0, [])
    return result


def named(report, kind):
    return [resource["name"] for resource in report["resources"] if resource["kind"] == kind]


def test_the_recordings_hold_every_kind_of_resource(release):
    entries = [raw(release, name)[part] for name, part in ENTRIES]
    for kind in ("batch-job", "worker", "secret-file", "directory", "epilogue"):
        assert any(resources(entry, kind) for entry in entries), kind
    for field in ("container", "adopted", "teardown"):
        assert any(step[field] for entry in entries for step in steps(entry)), field


@pytest.mark.parametrize(("name", "part"), ENTRIES)
def test_ps_reads_each_entry(trial, release, env, name, part):
    entry = load(trial, release, name)[part]
    put_entry(trial, entry)
    run = entry["run.json"]
    wanted = {field: run[field] for field in ("id", "name", "host", "started", "job_store")}
    wanted |= {"leader": run["leader"], "pid": run["owner"][0], "state": "orphaned"}
    jobs = resources(entry, "batch-job")
    wanted["batch_jobs"] = [{"scheduler": "slurm", "id": job["id"]} for job in jobs]
    assert not differences({"runs": [wanted], "skipped": []}, as_json(trial, "ps", env=env))


def test_a_run_is_live_while_its_runner_is_and_foreign_after_a_reboot(trial, release, env):
    runner, alive = stand_for(trial, raw(release, "container_step")["entry"]["run.json"]["owner"])
    entry = load(trial, release, "container_step", alive)["entry"]
    (step,) = steps(entry)
    put_entry(trial, entry)
    (run,) = as_json(trial, "ps", env=env)["runs"]
    container = {"engine": step["container"]["engine"][0], "name": step["container"]["name"]}
    shown = {"name": step["name"], "role": "tool", "containers": [container]}
    assert not differences({"state": "live", "steps": [shown]}, run)
    assert reap(trial, env)["runs"] == []
    assert not runner.exited()

    entry["run.json"]["boot"] = "another"
    put_entry(trial, entry)
    assert as_json(trial, "ps", env=env)["runs"][0]["state"] == "foreign"


def test_reap_ends_all_of_a_containerised_step(trial, release, env):
    client, alive = stand_for(
        trial, steps(raw(release, "container_step")["entry"])[0]["processes"][0]
    )
    recording = load(trial, release, "container_step", alive)
    entry = recording["entry"]
    folder, scratch = put_entry(trial, entry), put_scratch(release, entry)
    put_containers(trial, recording["container"])
    secret = Path(resources(entry, "secret-file")[0]["paths"][0])
    secret.parent.mkdir()
    secret.write_text("a-secret")
    (partial := secret.with_name("partial.txt")).write_text("half")

    preview = as_json(trial, "reap", "--dry-run", env=env)
    assert {r["prefix"] + "*" for r in resources(entry, "directory")} <= {*preview["directories"]}
    assert all(path.exists() for path in [secret, folder, *scratch])
    (report,) = reap(trial, env)["runs"]

    assert client.wait().status == -signal.SIGINT
    assert (report["cause"]["kind"], report["unconfirmed"]) == ("runner-died", [])
    assert named(report, "container") == [recording["container"]["Name"]]
    assert not containers_left(trial)
    assert (trial.directory / "torn-down").exists()
    assert partial.exists() and str(partial.parent) in report["kept"]
    assert not any(path.exists() for path in [secret, folder, *scratch])
    assert json.loads((trial.directory / "report.json").read_text()) == report


@pytest.mark.parametrize("context", ["a-context", "another"])
def test_only_the_recorded_engine_can_say_that_a_container_is_gone(trial, release, env, context):
    entry = load(trial, release, "container_step")["entry"]
    put_entry(trial, entry)
    Path(steps(entry)[0]["directory"]).mkdir()  # The teardown command runs there.
    doubts = reap(trial, {**env, "DOCKER_CONTEXT": context})["unconfirmed"]
    assert {doubt["kind"] for doubt in doubts} == ({"container"} if context == "another" else set())


def test_reap_finds_a_container_by_its_labels_once_its_runner_is_dead(trial, release, env):
    runner, alive = stand_for(trial, raw(release, "container_step")["entry"]["run.json"]["owner"])
    container = load(trial, release, "container_step", alive)["container"]
    put_containers(trial, container)
    assert reap(trial, env)["containers"] == []
    assert containers_left(trial) == [container["Name"]]

    runner.signal(signal.SIGKILL)
    runner.wait()
    wanted = {"kind": "container", "name": container["Name"], "state": "gone"}
    assert not differences([wanted], reap(trial, env)["containers"])
    assert not containers_left(trial)


def test_reap_removes_an_adopted_container_and_names_an_unjudged_one(trial, release, env):
    recording = load(trial, release, "adopted_containers")
    entry, containers = recording["entry"], recording["containers"]
    (window,) = (a["unjudged"] for step in steps(entry) for a in step["adopted"] if a["unjudged"])
    born = datetime.fromtimestamp(window["since"] + 1, timezone.utc)
    containers["unproved.json"]["Created"] = born.strftime("%Y-%m-%dT%H:%M:%SZ")
    put_entry(trial, entry)
    put_containers(trial, *containers.values())
    (report,) = reap(trial, env)["runs"]
    assert containers_left(trial) == ["unproved"]
    assert any("unproved" in each["name"] for each in report["spared"] + report["unconfirmed"])
    assert not differences(entry["run.json"]["cause"], report["cause"])


def test_reap_ends_a_local_toil_worker(trial, release, env):
    (record,) = resources(raw(release, "local_toil")["leader"], "worker")
    worker, alive = stand_for(trial, record["process"])
    folder = put_entry(trial, load(trial, release, "local_toil", alive)["leader"])
    assert reap(trial, env)["unconfirmed"] == []
    assert worker.wait().status == -signal.SIGTERM
    assert not folder.exists()


@pytest.mark.parametrize("part", ["queued", "settled", "submitting"])
def test_reap_names_a_batch_job_and_accepts_its_checksum(trial, release, env, part):
    recording = load(trial, release, "slurm_toil")
    put_entry(trial, recording[part])
    if receipt := resources(recording[part], "batch-job")[0]["receipt"]:
        Path(receipt).write_text(recording["receipts"]["whole"])
    (report,) = reap(trial, env)["runs"]
    assert any(JOB_ID in name for name in named(report, "batch-job"))
    assert (trial.directory / "scheduler-calls").exists(), "it took this for another cluster"


def test_a_batch_job_of_another_cluster_is_left_and_unconfirmed(trial, release, env):
    folder = put_entry(trial, load(trial, release, "slurm_toil")["queued"])
    calls = trial.write("scheduler-calls", "")
    (doubt,) = reap(trial, {**env, "SLURM_CLUSTERS": "another"})["unconfirmed"]
    assert doubt["kind"] == "batch-job" and JOB_ID in doubt["name"]
    assert "scancel" not in calls.read_text()
    assert read_files(folder)["run.json"]["settled"]


def test_a_receipt_that_was_cut_short_is_unconfirmed(trial, env):
    """Later releases also label each job, so that they do not depend on the receipt."""
    recording = load(trial, FIRST, "slurm_toil")
    put_entry(trial, recording["submitting"])
    (job,) = resources(recording["submitting"], "batch-job")
    Path(job["receipt"]).write_text(recording["receipts"]["cut_short"])
    assert [doubt["kind"] for doubt in reap(trial, env)["unconfirmed"]] == ["batch-job"]


@pytest.mark.parametrize("name", ["report_file", "local_toil", "slurm_toil"])
def test_report_shows_each_report_of_a_history(trial, release, env, name):
    history = load(trial, release, name)["history"]
    assert history
    put_history(trial, history)
    for report in history.values():
        status = 3 if report["unconfirmed"] else 0
        shown = as_json(trial, "report", report["run"]["id"], status=status, env=env)
        assert not differences(report, shown)
    drawn = ended(trial.start(["cwl-cleanup", "report", report["run"]["id"]], env), status)
    assert report["run"]["id"] in drawn.stdout


def test_a_new_run_writes_the_released_fields_labels_and_checksum(trial, release, env):
    released = load(trial, release, "container_step")
    run = scenarios.container_step(trial, env)
    (entry,) = scenarios.entries(trial)
    lock = trial.registry / "live" / entry["run.json"]["id"] / "lock"
    with open(lock) as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert all("cwl-warden" in p.command.split() for p in run.processes() if "cwl-keeper" in p.name)
    assert "cwl-warden" in run.processes("cwl-warden")[0].command.split()

    for name in ("run.json", "seen.json"):
        assert not differences(released["entry"][name], entry[name], name, values=False)
    old, new = resources(released["entry"], "secret-file"), resources(entry, "secret-file")
    assert new and not differences(old, new, values=False)
    # The release would read such a record as an order to remove everything under its prefix.
    assert not resources(entry, "directory")
    (old,), (new,) = steps(released["entry"]), steps(entry)
    assert not differences(old, new, values=False)
    hinted = {field: old[field] for field in ("grace", "signal", "linger", "teardown")}
    assert not differences(hinted, new) and "a-daemon" in new["spare"]
    assert new["container"]["site"] == old["container"]["site"]

    (container,) = read_files(trial.directory / "containers").values()
    labels, about = released["container"]["Config"]["Labels"], entry["run.json"]
    owner = [*labels["cwl-cleanup.owner"].split("/")[:4], *map(str, about["owner"])]
    labels["cwl-cleanup.owner"] = "/".join(owner)
    labels |= {"cwl-cleanup.run": about["id"], "cwl-cleanup.id": new["container"]["label"]}
    assert new["container"]["label"].removeprefix(f"{about['id']}-").isdecimal()
    assert not differences(labels, container["Config"]["Labels"])
