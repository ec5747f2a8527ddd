"""`prune` removes what a run kept, and only while that is provably so."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hanging_file_system import HANGING_FILE_SYSTEM
from support import (
    RUN,
    as_json,
    command,
    ended,
    kill_all_of_ours,
    python,
    reports,
    shell,
    terminated,
    tool,
)

from cwl_cleanup.system.history import HISTORY_LENGTH
from cwl_cleanup.system.linux.birth import birth_time

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")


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


NESTED = "mkdir -p a/b; echo half >a/b/part; ln {mark}.input linked; "


def running_step(trial):
    """A run in mid-step, and the step's directory. That has depth, and a link to an older file."""
    trial.write("mark.input", "an input")
    script = NESTED + "pwd >{mark}; touch {mark}.ready.1; exec sleep 1000"
    run = trial.start([*RUN, "cwltool", tool(trial, script.format(mark=trial.mark))])
    run.wait_ready()
    return run, Path(trial.mark.read_text().strip())


def make_precious(trial, kind):
    precious = trial.directory / "precious"
    if kind == "file":
        precious.write_text("the only copy")
    elif kind == "link":
        precious.symlink_to("somewhere")
    else:
        precious.mkdir()
        if kind == "tree":
            (precious / "data").write_text("the only copy")
    return precious


@pytest.mark.parametrize(
    ("kind", "depth"),
    [("tree", "."), ("file", "."), ("tree", "a/b"), ("empty directory", "a"), ("link", "a/b")],
)
def test_a_directory_stays_if_anything_was_moved_into_it(trial, kind, depth):
    run, directory = running_step(trial)
    precious = make_precious(trial, kind)  # It is younger than the run, so only the move tells.
    terminated(run)
    assert states(trial) == ["removable"]
    precious.rename(directory / depth / "precious")
    before = sorted(directory.rglob("*"))
    assert states(trial, "--yes") == ["left"]
    assert sorted(directory.rglob("*")) == before


@pytest.mark.parametrize("kind", ["file", "tree", None])
def test_what_was_moved_in_before_reap_wrote_the_proof_stays(trial, kind):
    precious = make_precious(trial, kind)
    if birth_time(str(precious)) is None:
        pytest.skip("this file system does not record when a file was made")
    run, directory = running_step(trial)
    kill_all_of_ours(run)
    if kind:
        precious.rename(directory / "a/precious")
    command(trial, "reap")
    assert states(trial, "--yes") == ["left" if kind else "removed"]
    assert (directory / "a/precious").exists() == bool(kind)
    assert (trial.directory / "mark.input").read_text() == "an input"


def test_what_arrives_while_a_directory_is_being_removed_stays(trial):
    source = """
        import os, sys
        from cwl_cleanup.cli import main
        def on_event(event, arguments):
            if event == "os.rmdir" and os.path.exists("precious"):
                os.rename("precious", os.environ["TARGET"])
        sys.addaudithook(on_event)
        sys.exit(main())
    """
    run, directory = running_step(trial)
    terminated(run)
    make_precious(trial, "tree")
    env = {"TARGET": str(directory / "a/b/precious")}
    assert "arrived in it" in ended(python(trial, source, "prune", "--yes", env=env)).stdout
    assert (directory / "a/b/precious/data").read_text() == "the only copy"


@as_root
def test_it_enters_no_mount(trial, kept):
    precious = trial.mkdir("precious")
    (precious / "data").touch()
    for source, point in [(precious, kept[0]), (precious / "data", next(kept[1].iterdir()))]:
        subprocess.run(["mount", "--bind", source, point], check=True)
        trial.defer(lambda point=point: subprocess.run(["umount", point], check=True))
    assert states(trial, "--yes") == ["left", "left"]
    assert (precious / "data").exists()


def add_kept(trial, paths):
    """Adds directories to the one report, as if its run had kept them too."""
    (file,) = trial.registry.glob("history/*.json")
    report = json.loads(file.read_text())
    for path in paths:
        path.mkdir(parents=True)
        (path / "part").touch()
        proof = {"inode": path.stat().st_ino, "unchanged_since": time.time()}
        report["kept_outputs"].append(
            {**report["kept_outputs"][0], "path": str(path), "proof": proof}
        )
    file.write_text(json.dumps(report))


def test_many_directories_cost_no_more_processes_than_a_few(trial, kept):
    source = """
        import os, sys
        from cwl_cleanup.cli import main
        os.register_at_fork(before=lambda: print("fork", file=sys.stderr))
        sys.exit(main())
    """
    add_kept(trial, (trial.tmp / str(number) for number in range(200)))
    outcome = ended(python(trial, source, "prune", "--yes"))
    assert "Removed 202 directories" in outcome.stdout
    assert outcome.stderr.split() == ["fork"] * 3  # To list them, to remove them, and for notes.


@as_root
def test_a_file_system_that_hangs_costs_only_its_own_directories(trial, kept):
    point = trial.directory / "hangs"
    add_kept(trial, [point / "first", point / "second", trial.tmp / "last"])
    server = trial.start([sys.executable, "-c", HANGING_FILE_SYSTEM, point])
    server.wait_line("mounted")
    try:
        outcome = trial.start(["cwl-cleanup", "prune", "--yes", "--json"]).wait()
    finally:
        server.signal(signal.SIGKILL)
        server.wait()
        subprocess.run(["umount", "--lazy", point], check=True)
    found = [row["state"] for row in json.loads(outcome.stdout)["directories"]]
    assert (outcome.status, found) == (3, ["removed", "removed", "failed", "failed", "removed"])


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
