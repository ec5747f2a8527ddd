"""A final output appears under its name whole, or not at all."""

import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import RUN, ended, tool

SIZE = 1 << 29
BIG = f"truncate -s {SIZE}"
OUTPUTS = {
    "file": (f"{BIG} result", "File"),
    "directory": (
        f"mkdir result; echo new >result/a; {BIG} result/b; echo new >result/c",
        "Directory",
    ),
}


@pytest.fixture
def outdir():
    """On another file system than the trial's scratch."""
    path = Path(tempfile.mkdtemp(dir="/dev/shm"))
    yield path
    shutil.rmtree(path)


def sizes(directory):
    try:
        files = (path for path in directory.rglob("*") if path.is_file())
        return {str(path.relative_to(directory)): path.stat().st_size for path in files}
    except FileNotFoundError:
        return {}


def cancel_during_the_copy(trial, runner, outdir, kind, ending):
    """Returns the files that --outdir had before."""
    script, cwl_type = OUTPUTS[kind]
    for name in ["result"] if kind == "file" else ["result/a", "result/b", "result/c"]:
        (outdir / name).parent.mkdir(exist_ok=True)
        (outdir / name).write_text("earlier")
    before = sizes(outdir)
    outputs = {"r": {"type": cwl_type, "outputBinding": {"glob": "result"}}}
    run = trial.start([*runner, f"--outdir={outdir}", tool(trial, script, outputs=outputs)])
    run.wait_until(
        lambda: any(size > 100 for size in sizes(outdir).values()), "a copy", every=0.002
    )
    run.signal(ending)
    run.wait_empty()
    return before


def assert_old_or_new(outdir, before):
    """The cancel may come just too late, and then all of the new result must be there."""
    new = {name: SIZE if name in ("result", "result/b") else 4 for name in before}
    assert sizes(outdir) in (before, new)


@pytest.mark.parametrize(
    ("kind", "flag", "ending"),
    [
        ("file", "--move-outputs", signal.SIGTERM),
        ("file", "--copy-outputs", signal.SIGKILL),
        ("directory", "--move-outputs", signal.SIGKILL),
        ("directory", "--copy-outputs", signal.SIGTERM),
    ],
)
def test_an_earlier_result_survives_a_cancelled_copy(trial, outdir, kind, flag, ending):
    runner = [*RUN, "cwltool", "--no-compute-checksum", flag]
    before = cancel_during_the_copy(trial, runner, outdir, kind, ending)
    assert_old_or_new(outdir, before)
    assert SIZE in [*sizes(trial.tmp).values(), *sizes(outdir).values()], "the new one is not lost"


@pytest.mark.parametrize(
    ("kind", "flags", "ending"),
    [("directory", [], signal.SIGTERM), ("file", ["--moveOutputs=true"], signal.SIGKILL)],
)
def test_the_same_under_toil(trial, toil, outdir, kind, flags, ending):
    runner = [*RUN, toil, "--jobStore=store", "--no-compute-checksum", *flags]
    assert_old_or_new(outdir, cancel_during_the_copy(trial, runner, outdir, kind, ending))


def test_without_the_plugin_the_earlier_result_is_lost(trial, outdir):
    before = cancel_during_the_copy(trial, ["cwltool"], outdir, "file", signal.SIGKILL)
    assert sizes(outdir) != before


@pytest.mark.parametrize("flag", ["--move-outputs", "--copy-outputs"])
def test_what_is_delivered_over_earlier_results_is_what_stock_delivers(trial, outdir, flag):
    script = "mkdir -p d/sub; echo new | tee f d/a d/sub/b; chmod +x f; chmod 555 d/sub"
    outputs = {
        name: {"type": cwl_type, "outputBinding": {"glob": name}}
        for name, cwl_type in [("f", "File"), ("d", "Directory")]
    }
    results = []
    for name, runner in [("stock", []), ("ours", RUN)]:
        (outdir / name / "d").mkdir(parents=True)
        for earlier in ("f", "d/a", "d/only-earlier"):
            (outdir / name / earlier).write_text("earlier")
        document = tool(trial, script, outputs=outputs)
        ended(trial.start([*runner, "cwltool", flag, f"--outdir={outdir / name}", document]))
        paths = sorted((outdir / name).rglob("*"))
        results.append([(p.name, p.lstat().st_mode, p.is_file() and p.read_text()) for p in paths])
    assert results[0] == results[1]
