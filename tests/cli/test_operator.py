"""ps, cancel, reap, report and doctor, through the real command."""

import json
import os
import signal

import pytest
from support import (
    DAEMON,
    READY,
    RUN,
    STUBBORN,
    as_json,
    command,
    ended,
    kill_all_of_ours,
    no_engines,
    orphaned,
    python,
    reports,
    shell,
    stand_in,
    started,
    terminated,
)


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_ps_shows_the_tree_and_marks_orphans(trial):
    live = started(trial, DAEMON, "--name=alive")
    orphaned(trial, 1, "--name=dead")
    alive, dead = as_json(trial, "ps")["runs"]
    assert (alive["name"], alive["state"], dead["name"], dead["state"]) == (
        "alive",
        "live",
        "dead",
        "orphaned",
    )
    (step,) = alive["steps"]
    assert {p["pid"] for p in step["processes"]} == {
        p.pid for p in live.processes("sh") + live.processes("sleep")
    }
    assert step["memory"] > 0
    assert len(dead["steps"][0]["processes"]) == 3
    text = command(trial, "ps").stdout
    assert "dead orphaned" in text
    assert "└─ step sh" in text


def test_names_cannot_drive_the_terminal(trial):
    run = started(trial, f": '\x1b[2J'; {DAEMON}", "--name=[bold]\x1b]0;x\x07")
    shown = command(trial, "ps").stdout + command(trial, "cancel", "[bold]\x1b]0;x\x07").stdout
    shown += command(trial, "report").stdout + run.wait().stderr
    assert "\x1b" not in shown
    assert shown.count("[bold]\\x1b]0;x\\x07") == 3


@pytest.mark.parametrize("by", ["id", "prefix", "name"])
def test_cancel_returns_when_the_run_is_gone(trial, by):
    run, other = started(trial, DAEMON, "--name=this"), started(trial, DAEMON, "--name=other")
    identifier = as_json(trial, "ps")["runs"][0]["id"]
    report = as_json(
        trial, "cancel", {"id": identifier, "prefix": identifier[:7], "name": "this"}[by]
    )
    assert not [process for process in run.processes() if not process.zombie]
    ended(run, 128 + signal.SIGTERM)
    assert (report["cause"]["kind"], report["resources"][0]["count"]) == ("request", 3)
    assert not other.exited()


def test_an_ambiguous_name_lists_the_candidates_and_cancels_nothing(trial):
    runs = [started(trial), started(trial)]
    stderr = command(trial, "cancel", "sh", status=2).stderr
    assert [run["state"] for run in as_json(trial, "ps")["runs"] if run["id"] in stderr] == [
        "live"
    ] * 2
    assert not any(run.exited() for run in runs)
    assert "no run matches" in command(trial, "cancel", "", status=2).stderr


def test_cancel_overrides_the_grace_of_a_run_that_is_stopped_altogether(trial):
    run = started(trial, STUBBORN, "--grace=1h")
    for process in run.processes():
        run.signal_descendant(process, signal.SIGSTOP)
    assert as_json(trial, "cancel", "--grace=0.2", "sh")["resources"][0]["ended_by"] == "kill"
    ended(run, 128 + signal.SIGTERM)


def test_cancel_ends_one_scope_of_a_service(trial):
    source = """
        import cwl_cleanup
        try:
            with cwl_cleanup.Scope(name="job") as scope:
                scope.spawn(["sh", "-c", "touch mark.ready.1; exec sleep 1000"]).wait()
        except cwl_cleanup.Cancelled as error:
            print(error)
    """
    run = python(trial, source)
    run.wait_ready()
    command(trial, "cancel", "job")
    assert ended(run).stdout == "`cwl-cleanup cancel` was run\n"


def test_two_reaps_at_once_end_the_orphan_and_nothing_else(trial):
    live, bystander = started(trial), trial.start(["sleep", "1000"])
    ((run, folder),) = orphaned(trial)
    assert "Would end" in command(trial, "reap", "--dry-run").stdout
    assert len(run.processes()) == 3
    reaps = [trial.start(["cwl-cleanup", "reap", "--json"], no_engines(trial)) for _ in range(2)]
    assert sum(len(json.loads(ended(reap).stdout)["runs"]) for reap in reaps) == 1
    assert not run.wait_empty(5)
    assert not folder.exists()
    assert len(live.processes("sleep")) == 2
    assert not bystander.exited()


def test_reap_spares_a_reused_pid(trial):
    ((run, folder),) = orphaned(trial)
    bystander = trial.start(["sleep", "1000"])
    (process,) = bystander.processes()
    edit(
        folder / "keeper-1.json",
        lambda e: e["step"]["processes"].append([process.pid, process.started - 1]),
    )
    command(trial, "reap")
    assert not run.wait_empty(5)
    assert not bystander.exited()


@pytest.mark.parametrize("field", ["host", "boot", "namespace"])
def test_reap_and_cancel_leave_an_entry_from_elsewhere(trial, field):
    ((run, folder),) = orphaned(trial)
    edit(folder / "run.json", lambda record: record.update({field: "another"}))
    assert command(trial, "reap").stdout == "Nothing to reap.\n"
    assert "cancel it from there" in command(trial, "cancel", "sh", status=2).stderr
    assert len(run.processes()) == 3
    assert as_json(trial, "ps")["runs"][0]["state"] == "foreign"


DAMAGE = {
    "not whole JSON": lambda text: text[:40],
    "empty": lambda text: "",
    "oversized": lambda text: text + " " * (5 << 20),
    "format version 2": lambda text: text.replace('"version": 1', '"version": 2'),
}


@pytest.mark.parametrize("name", ["run.json", "keeper-1.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_reported_and_neither_acted_on_nor_deleted(trial, damage, name):
    ((run, folder),) = orphaned(trial)
    damaged = DAMAGE[damage]((folder / name).read_text())
    (folder / name).write_text(damaged)
    assert f"{name}: {damage}" in command(trial, "ps").stderr
    assert f"{name}: {damage}" in command(trial, "reap", status=3).stderr
    assert (folder / name).read_text() == damaged
    assert len(run.processes()) == 3


@pytest.mark.parametrize(
    "problem", ["is a link", "belongs to another user", "can be written by other users"]
)
def test_an_unsafe_registry_is_refused_but_the_run_is_still_torn_down(trial, problem):
    if problem == "is a link":
        trial.registry.symlink_to(trial.mkdir("real"))
    elif problem.startswith("can"):
        trial.mkdir("registry").chmod(0o777)
    elif os.geteuid() == 0:
        os.chown(trial.mkdir("registry"), 1, 1)
    else:
        pytest.skip("giving a directory away needs root")
    for words in (["ps"], ["reap"], ["report"], ["cancel", "x"]):
        assert problem in command(trial, *words, status=2).stderr
    assert terminated(started(trial)).stderr.count(problem) == 1
    assert not list(trial.registry.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
@pytest.mark.parametrize("options", ["size=4k", "ro"])
def test_a_full_or_unwritable_disk_costs_one_warning_and_fails_the_doctor(trial, options):
    mount = (
        f"mount -t tmpfs -o {options},mode=700 none registry; "
        'cat /dev/zero >registry/fill; exec "$@"'
    )
    trial.mkdir("registry")
    on_that_disk = ["unshare", "--mount", "sh", "-c", mount, "-"]
    run = trial.start([*on_that_disk, *RUN, "sh", "-c", DAEMON])
    run.wait_ready()
    assert terminated(run).stderr.count("still torn down") == 1

    doctor = trial.start([*on_that_disk, "cwl-cleanup", "doctor", "--json"], no_engines(trial))
    checks = json.loads(ended(doctor, 1).stdout)["checks"]
    assert [check["name"] for check in checks if check["status"] == "failed"] == ["registry"]


@pytest.mark.skipif(os.geteuid() != 0, reason="this needs a process of another user")
def test_what_cannot_be_killed_is_named_and_stays_registered(ordinary_user):
    from conformance.harness import Trial

    with Trial(ordinary_user) as trial:
        ((run, folder),) = orphaned(trial, 1, "--grace=0")
        with Trial() as theirs:
            stranger = theirs.start(["sleep", "1000"])
            (process,) = stranger.processes()
            edit(
                folder / "keeper-1.json",
                lambda e: e["step"]["processes"].append([process.pid, process.started]),
            )
            assert (
                f"not allowed to signal sleep (pid {process.pid})"
                in command(trial, "reap", status=3).stdout
            )
            assert "UNCONFIRMED" in command(trial, "report", status=3).stdout
            assert folder.exists()
        command(trial, "reap")
        assert not folder.exists()
        assert not run.processes()


def test_report_tells_the_story(trial):
    assert "no run has ended yet" in command(trial, "report", status=2).stderr
    terminated(started(trial, STUBBORN, "--grace=0.5", "--name=first"))
    ended(shell(trial, "true", "--name=second"))
    assert as_json(trial, "report")["run"]["name"] == "second"
    report = as_json(trial, "report", "first")
    assert report == reports(trial)[0] == as_json(trial, "report", report["run"]["id"][:8])
    notified, killed, gone = report["resources"][0]["events"]
    assert [event["action"] for event in (notified, killed, gone)] == ["SIGTERM", "kill", "gone"]
    assert killed["at"] - report["cause"]["at"] >= 0.49
    text = command(trial, "report", "first").stdout
    assert all(part in text for part in ("received SIGTERM", "●─", "killed", "kill at +"))


def test_doctor_passes_here_and_says_how_to_mend_a_problem(trial):
    checks = {check["name"]: check for check in as_json(trial, "doctor")["checks"]}
    assert [checks[name]["status"] for name in ("cwltool", "registry", "self-test")] == ["ok"] * 3
    assert "full" in checks["platform"]["detail"]

    stand_in(trial, "cwltool", "")
    python = trial.env["PATH"].split(":")[0] + "/python"
    env = {"PATH": str(trial.mkdir("bin")), "_CWL_CLEANUP_FORCE": "portable"}
    outcome = trial.start([python, "-m", "cwl_cleanup", "doctor"], env).wait()
    assert outcome.status == 1
    assert all(
        part in outcome.stdout for part in ("lacks the plugin", "-m pip install", "may escape")
    )


def test_an_unreadable_sample_is_no_all_clear_and_reap_finishes_once_it_is_mended(trial):
    ((run, folder),) = orphaned(trial)
    whole = (folder / "seen.json").read_text()
    (folder / "seen.json").write_text(whole[:-5])
    assert "could not be read" in command(trial, "reap", status=3).stdout
    assert folder.exists()
    (folder / "seen.json").write_text(whole)
    command(trial, "reap")
    assert not run.processes()
    assert not folder.exists()


def test_reap_finds_every_one_of_many_daemons(trial):
    run = started(
        trial, f"for i in $(seq 300); do (setsid sleep 1000 &); done; {READY}; exec sleep 1000"
    )

    def counted():
        entries = (json.loads(path.read_text()) for path in trial.registry.glob("live/*/seen.json"))
        return {pid for entry in entries for pid, _ in entry["steps"][0]["processes"]}

    run.wait_until(
        lambda: len(counted() & {p.pid for p in run.processes("sleep")}) == 301, "the sample"
    )
    kill_all_of_ours(run)
    command(trial, "reap")
    assert not run.processes()


def test_ps_draws_a_tree_that_is_deeper_than_pythons_stack(trial):
    nest = (
        f"f() {{ if [ $1 = 0 ]; then {READY}; sleep 1000; else (f $(($1 - 1))); fi; true; }}; f 250"
    )
    started(trial, nest)
    argv = "import sys, cwl_cleanup.cli as c; sys.setrecursionlimit(200); c.main(['ps'])"
    assert ended(python(trial, argv)).stdout.count(" sh -c ") > 250


def test_doctor_leaves_nothing_and_asks_nobody_who_is_not_there(trial):
    for name in ("docker", "podman", "udocker", "squeue", "qstat"):
        env = stand_in(trial, name, f"touch {trial.mark}.{name}")
    home, registry = trial.mkdir("new-home"), trial.directory / "new-registry"
    env |= {"HOME": str(home), "CWL_CLEANUP_DIR": str(registry)}
    assert not ended(trial.start(["cwl-cleanup", "doctor"], env)).left
    assert not [*home.iterdir(), *trial.tmp.iterdir(), *trial.directory.glob("mark.*")]
    assert not registry.exists()
