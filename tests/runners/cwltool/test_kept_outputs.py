"""No ending costs a finished step's output."""

import json
import signal
from pathlib import Path

import pytest
from support import RUN, as_json, command, ended, kill_all_of_ours, reports, tool

from conformance.harness import Trial


def files_under(directory):
    return sorted(path.name for path in directory.rglob("*") if not path.is_dir())


def two_steps(trial, *flags, ours=()):
    """The first has finished and left middle.txt. The second has written final.txt, and waits."""
    run = trial.start([*RUN, *ours, "cwltool", *flags, trial.case("scratch"), "--pause=300"])
    run.wait_line("ready")
    return run


def end(trial, run, ending):
    if ending == "reap":
        kill_all_of_ours(run)
        command(trial, "reap")
    else:
        run.signal(signal.Signals[f"SIG{ending}"])
    assert not run.wait_empty()


def kept(report):
    return {
        (entry["step"], entry["finished"]): files_under(Path(entry["path"]))
        for entry in report["kept_outputs"]
    }


@pytest.mark.parametrize("ending", ["TERM", "HUP", "KILL", "reap"])
def test_the_outputs_stay_and_the_scratch_goes(trial, ending):
    run = two_steps(trial)
    end(trial, run, ending)
    (report,) = reports(trial)
    assert kept(report) == {("first", True): ["middle.txt"], ("second", False): ["final.txt"]}
    assert sorted(map(str, trial.tmp.iterdir())) == sorted(report["kept"])
    assert all(entry["bytes"] > 0 for entry in report["kept_outputs"])
    said = run.stderr if ending in ("TERM", "HUP") else command(trial, "report").stdout
    assert all(f"step {e['step']}: {e['path']} (" in said for e in report["kept_outputs"])
    assert "--cachedir" in said


@pytest.mark.parametrize("ending", ["TERM", "reap"])
def test_without_keep_outputs_a_cancel_clears_them_all(trial, ending):
    end(trial, two_steps(trial, ours=["--no-keep-outputs"]), ending)
    assert (list(trial.tmp.iterdir()), reports(trial)[0]["kept"]) == ([], [])


@pytest.mark.parametrize(
    ("flag", "files"),
    [
        ("--leave-tmpdir", ["final.txt", "middle.txt", "middle.txt", "scratch", "scratch"]),
        ("--leave-outputs", ["final.txt", "middle.txt"]),
    ],
)
def test_what_the_user_asked_cwltool_to_keep_stays_all_the_same(trial, flag, files):
    end(trial, two_steps(trial, flag, ours=["--no-keep-outputs"]), "KILL")
    assert files_under(trial.tmp) == files


def test_the_cache_stays_and_the_message_warns_what_resuming_overwrites(trial):
    run = two_steps(trial, "--cachedir=cache", ours=["--no-keep-outputs"])
    end(trial, run, "TERM")
    assert len(kept(reports(trial)[0])) == 2
    (warning,) = (line for line in run.stderr.splitlines() if "resuming overwrites" in line)
    assert "step second" in warning
    assert f"--cachedir {trial.directory}/cache" in run.stderr
    assert {row["state"] for row in as_json(trial, "prune", "--yes")["directories"]} == {"left"}
    assert {"middle.txt", "final.txt"} <= set(files_under(trial.directory / "cache"))
    assert not list(trial.tmp.iterdir())


def test_outputs_are_listed_though_something_else_is_unconfirmed(trial):
    run = two_steps(trial)
    job = {"kind": "batch-job", "scheduler": "no-such", "site": "0", "id": "7", "receipt": None}
    entry = next(trial.registry.glob("live/*")) / "resource-99.json"
    entry.write_text(json.dumps({"version": 1, "resource": job}))
    end(trial, run, "TERM")
    assert len(kept(reports(trial)[0])) == 2
    assert "scratch" in files_under(trial.tmp), "the job might be using it"
    assert {row["state"] for row in as_json(trial, "prune", "--yes")["directories"]} == {"left"}
    entry.unlink()
    command(trial, "reap")
    assert files_under(trial.tmp) == ["final.txt", "middle.txt"]


def test_another_runs_directories_beside_ours_are_left(trial):
    other = trial.start(["cwltool", trial.case("scratch"), "--pause=300"])
    other.wait_line("ready")
    theirs = set(trial.tmp.iterdir())
    end(trial, two_steps(trial, ours=["--no-keep-outputs"]), "KILL")
    assert set(trial.tmp.iterdir()) == theirs


def test_more_directories_than_were_first_registered_are_all_found(trial):
    marks = [f"--marks={trial.mark}{number}" for number in range(40)]
    run = trial.start([*RUN, "cwltool", "--parallel", trial.case("scatter"), *marks])
    run.wait_ready(2)
    run.wait_until(lambda: len(list(trial.tmp.iterdir())) > 120, "the queued steps' directories")
    end(trial, run, "KILL")
    assert not list(trial.tmp.iterdir())


@pytest.mark.parametrize("ending", ["TERM", "KILL"])
def test_a_rerun_works_though_the_cancelled_step_left_read_only_directories(ordinary_user, ending):
    with Trial(ordinary_user) as trial:
        script = (
            "mkdir -p db/a; touch db/a/f; chmod 555 db; chmod 0 db/a; "
            f"[ -e {trial.mark}.ready.1 ] || {{ touch {trial.mark}.ready.1; sleep 1000; }}"
        )
        argv = [*RUN, "cwltool", "--cachedir=cache", tool(trial, script)]
        run = trial.start(argv)
        run.wait_ready()
        end(trial, run, ending)
        ended(trial.start(argv))
        (aside,) = trial.directory.glob("cache/*.unremovable-*")
        assert (aside / "db").stat().st_mode & 0o777 == 0o555
