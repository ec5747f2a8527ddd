"""However a delivery is cut short, no file is lost, no draft stays, and what is torn is named."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import RUN, command, kill_all_of_ours, reports, terminated, tool

# It stops the runner at one of Python's audit events, on a path that matches. A runner that is
# "stuck" ignores `Cancelled`, and so has its exit forced.
HOLD = """
import fnmatch, json, os, sys, threading
event, pattern, skip, is_stuck, mark = json.loads(os.environ["HOLD"])

def hook(name, arguments):
    global skip
    if name == event and "cwltool.process" in sys.modules:
        if any(fnmatch.fnmatch(str(argument), pattern) for argument in arguments):
            skip -= 1
            while skip == -1:
                try:
                    open(mark, "w").close()
                    threading.Event().wait()
                except BaseException:
                    if not is_stuck:
                        raise

sys.addaudithook(hook)
"""
NAMES = ["f1", "f2", "f3"]
SCRIPTS = {
    "File": "echo new >result",
    "Directory": f"mkdir result; cd result; echo new | tee {' '.join(NAMES)}",
}
CWLTOOL = ["cwltool"]
TOIL_FLAGS = ["--defaultMemory=10M", "--defaultDisk=1M", "--jobStore=store"]
DRAFT = "*/.cwl-cleanup-partial-*"
SECOND_FILE = ("shutil.copystat", DRAFT, 1)
ENDINGS = ["term", "forced", "kill", "kill-all"]


def held(trial, argv, outdir, kind, script, hold, is_stuck=False):
    trial.mkdir("site").joinpath("sitecustomize.py").write_text(HOLD)
    hold = json.dumps([*hold, is_stuck, f"{trial.mark}.ready.1"])
    env = {"PYTHONPATH": f"{trial.directory}/site", "HOLD": hold}
    outputs = {"r": {"type": kind, "outputBinding": {"glob": "result"}}}
    run = trial.start(
        [*RUN, *argv, f"--outdir={outdir}", tool(trial, script, outputs=outputs)], env
    )
    run.wait_ready()
    return run


def cut_short(trial, argv, outdir, kind, hold, ending):
    """Returns the report, and what the user is told."""
    run = held(trial, argv, outdir, kind, SCRIPTS[kind], hold, is_stuck=ending == "forced")
    if ending == "kill-all":
        kill_all_of_ours(run)
        said = command(trial, "reap").stdout
    elif ending == "kill":
        run.signal(signal.SIGKILL)
        assert not run.wait_empty()
        said = command(trial, "report").stdout
    else:
        said = terminated(run).stderr
    assert not list(trial.registry.glob("live/*"))
    assert {path.name for path in outdir.rglob("*")} <= {"result", "second-name", *NAMES}
    return next(report for report in reports(trial) if not report["run"]["leader"]), said


def contents(directory):
    return {path.name: path.read_text() for path in Path(directory).iterdir()}


def earlier_directory(outdir):
    (outdir / "result").mkdir()
    for name in NAMES:
        (outdir / "result" / name).write_text("earlier")


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_earlier_file_stays_whole(trial, elsewhere, ending):
    (elsewhere / "result").write_text("earlier")
    hold = "shutil.copystat", DRAFT, 0
    report, _ = cut_short(trial, CWLTOOL, elsewhere, "File", hold, ending)
    assert (contents(elsewhere), report["torn_outputs"]) == ({"result": "earlier"}, [])
    assert [contents(path) for path in report["kept"]] == [{"result": "new\n"}]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_file_that_is_written_in_place_is_named_with_its_source(trial, elsewhere, ending):
    (target := elsewhere / "result").write_text("earlier")
    os.link(target, elsewhere / "second-name")
    hold = "shutil.copystat", str(target), 0
    report, said = cut_short(trial, CWLTOOL, elsewhere, "File", hold, ending)
    (torn,) = report["torn_outputs"]
    assert (torn["path"], Path(torn["source"]).read_text()) == (str(target), "new\n")
    assert f"{target} may be incomplete; the whole one is in {torn['source']}" in said


@pytest.mark.parametrize(
    ("flag", "ending"), [("--move-outputs", "forced"), ("--copy-outputs", "kill")]
)
def test_half_a_directory_is_named_and_its_source_is_whole(trial, elsewhere, flag, ending):
    report, _ = cut_short(trial, [*CWLTOOL, flag], elsewhere, "Directory", SECOND_FILE, ending)
    (torn,) = report["torn_outputs"]
    assert (torn["path"], torn["whole"]) == (f"{elsewhere}/result", "source")
    assert contents(torn["source"]) == dict.fromkeys(NAMES, "new\n")
    assert list(contents(torn["path"]).values()) == ["new\n"]


def test_an_earlier_directory_that_is_half_removed_is_named(trial, elsewhere):
    earlier_directory(elsewhere)
    runner, hold = [*CWLTOOL, "--copy-outputs"], ("os.remove", "f?", 1)
    report, _ = cut_short(trial, runner, elsewhere, "Directory", hold, "term")
    (torn,) = report["torn_outputs"]
    assert (len(contents(torn["path"])), len(contents(torn["source"]))) == (2, 3)


@pytest.mark.parametrize("ending", ["forced", "kill-all"])
def test_a_half_removed_source_is_not_called_the_output(trial, elsewhere, ending):
    hold = "os.remove", "f?", 1
    report, said = cut_short(trial, CWLTOOL, elsewhere, "Directory", hold, ending)
    assert contents(elsewhere / "result") == dict.fromkeys(NAMES, "new\n")
    assert [entry.get("is_remainder") for entry in report["kept_outputs"]] == [True]
    assert f"elivered {elsewhere}/result whole" in said
    assert "kept the output" not in said.lower() and "incomplete" not in said


@pytest.mark.parametrize("is_elsewhere", [True, False])
def test_each_file_of_a_merged_directory_is_in_one_of_two_places(trial, elsewhere, is_elsewhere):
    earlier_directory(outdir := elsewhere if is_elsewhere else trial.mkdir("out"))
    hold = SECOND_FILE if is_elsewhere else ("os.rename", "*/result/f?", 1)
    report, said = cut_short(trial, CWLTOOL, outdir, "Directory", hold, "term")
    (torn,) = report["torn_outputs"]
    assert sorted(contents(torn["path"]).values()) == ["earlier", "earlier", "new\n"]
    assert contents(torn["path"]) | contents(torn["source"]) == dict.fromkeys(NAMES, "new\n")
    assert f"the files that have not arrived are in {torn['source']}" in said
    assert "kept the output" not in said


@pytest.mark.parametrize("ending", ["term", "kill-all"])
def test_a_source_that_is_not_kept_is_not_offered(trial, elsewhere, ending):
    argv = ["--no-keep-outputs", *CWLTOOL]
    report, _ = cut_short(trial, argv, elsewhere, "Directory", SECOND_FILE, ending)
    torn = {"path": f"{elsewhere}/result", "source": None, "whole": None}
    assert report["torn_outputs"] == [torn]


@pytest.mark.parametrize(
    ("flags", "hold", "ending"),
    [
        ([], ("os.rename", "*/result/f?.*.tmp", 1), "term"),
        ([], ("os.rename", "*/result/f?.*.tmp", 1), "kill"),
        (["--moveOutputs=true"], SECOND_FILE, "kill-all"),
    ],
)
def test_under_toil_half_a_directory_is_named(trial, toil, elsewhere, flags, hold, ending):
    earlier_directory(elsewhere)
    report, said = cut_short(
        trial, [toil, *TOIL_FLAGS, *flags], elsewhere, "Directory", hold, ending
    )
    (torn,) = report["torn_outputs"]
    assert sorted(contents(torn["path"]).values()) == ["earlier", "earlier", "new\n"]
    assert [path.read_text() for path in Path(torn["source"]).rglob("f?")] == ["new\n"] * 3
    assert f"{elsewhere}/result may be incomplete; the whole one is in {torn['source']}" in said


def test_the_leader_names_what_a_worker_was_delivering(trial, toil, elsewhere):
    argv = [toil, *TOIL_FLAGS, "--bypass-file-store"]
    report, said = cut_short(trial, argv, elsewhere, "Directory", SECOND_FILE, "term")
    (torn,) = report["torn_outputs"]
    assert contents(torn["source"]) == dict.fromkeys(NAMES, "new\n")
    assert f"{elsewhere}/result may be incomplete; the whole one is in {torn['source']}" in said


def test_many_directories_need_one_record(trial, elsewhere):
    script = "mkdir result; cd result; mkdir $(seq 300); for i in *; do echo new >$i/f; done"
    for number in range(1, 301):
        (elsewhere / f"result/{number}").mkdir(parents=True)
    run = held(trial, CWLTOOL, elsewhere, "Directory", script, ("shutil.copystat", DRAFT, 200))
    entries = trial.registry.glob("live/*/resource-*.json")
    kinds = sorted(json.loads(path.read_text())["resource"]["kind"] for path in entries)
    assert kinds == ["delivery", "scratch"]
    terminated(run)
    assert [path.name for path in elsewhere.glob("result/*/*")] == ["f"] * 200
