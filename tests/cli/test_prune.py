"""`prune` removes what a run kept, and only while that is provably so."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import RUN, as_json, command, ended, reports, shell

from cwl_cleanup.system.registry import HISTORY_LENGTH


@pytest.fixture
def kept(trial):
    """The two directories of a cancelled run called `mine`."""
    run = trial.start([*RUN, "--name=mine", "cwltool", trial.case("scratch"), "--pause=300"])
    run.wait_line("ready")
    run.signal(signal.SIGTERM)
    run.wait()
    return [Path(path) for path in reports(trial)[0]["kept"]]


def states(trial, *words, **options):
    return [row["state"] for row in as_json(trial, "prune", *words, **options)["directories"]]


def test_it_only_lists_until_it_is_told_to_remove(trial, kept):
    listing = command(trial, "prune").stdout
    assert all(f"{path} (8.0K)" in listing for path in kept)
    assert states(trial) == ["removable"] * 2
    assert states(trial, "--older-than=1h", "--yes") == []
    assert "nothing was removed" in command(trial, "prune", "other", "--yes", status=2).stderr
    assert "--older-than cannot be" in command(trial, "prune", "--older-than=x", status=2).stderr
    assert all(path.exists() for path in kept)
    next(kept[0].iterdir()).rename(trial.directory / "rescued")
    assert "Removed 2 directories" in command(trial, "prune", "mine", "--yes").stdout
    assert not any(path.exists() for path in kept)
    assert command(trial, "prune").stdout == "Nothing to prune.\n"


def test_at_a_terminal_it_asks(trial, kept, terminal):
    for answer, remain in [("", 2), ("y", 0)]:
        terminal.type("cwl-cleanup prune\n")
        terminal.expect(r"Remove 2 directories \(16.0K\)\? \[y/N\] ")
        terminal.type(f"{answer}\n")
        assert terminal.status() == 0
        assert sum(path.exists() for path in kept) == remain


def replace_with_a_link(path, precious):
    shutil.rmtree(path)
    path.symlink_to(precious)


def make_anew(path, precious):
    shutil.rmtree(path)
    shutil.copytree(precious, path)


def use_as_outdir(path, precious):
    shutil.copy(precious / "data", path)


def link_its_parent(path, precious):
    path.parent.rename(precious / "moved")
    path.parent.symlink_to(precious / "moved")


@pytest.mark.parametrize("change", [replace_with_a_link, make_anew, use_as_outdir, link_its_parent])
def test_what_is_no_longer_provably_the_runs_own_stays(trial, kept, change):
    precious = trial.mkdir("precious")
    (precious / "data").touch()
    change(kept[0], precious)
    before = sorted(os.listdir(kept[0]))
    assert states(trial, "--yes")[0] == "left"
    assert sorted(os.listdir(kept[0])) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_it_goes_through_no_mount_and_no_link(trial, kept):
    precious = trial.mkdir("precious")
    (precious / "data").touch()
    (kept[1] / "inner").mkdir()
    for point in (kept[0], kept[1] / "inner"):
        subprocess.run(["mount", "--bind", precious, point], check=True)
        trial.defer(lambda point=point: subprocess.run(["umount", point], check=True))
    assert states(trial, "--yes", status=3) == ["left", "failed"]
    assert (precious / "data").exists()


def test_trimming_forgets_nothing_that_is_kept_and_touches_only_our_reports(trial, kept):
    history, report = trial.registry / "history", reports(trial)[0]
    theirs = [history / name for name in ("0.csv", "0.json", "0000000001.000000-theirs.json")]
    for path in theirs:
        path.write_text("{}")
    for number in range(HISTORY_LENGTH):
        ended_at = report["run"]["ended"] + number / 1e5 + 1e-5
        later = {**report, "kept": [], "kept_outputs": [], "run": {**report["run"], "id": "a"}}
        (history / f"{ended_at:017.6f}-a.json").write_text(json.dumps(later))
    ended(shell(trial, "true"))
    assert all(path.exists() for path in theirs)
    assert len(list(history.iterdir())) == HISTORY_LENGTH + len(theirs)
    assert as_json(trial, "report", report["run"]["id"]) == report
    assert states(trial, "--yes") == ["removed"] * 2
    assert not list(trial.registry.glob("kept/*"))
