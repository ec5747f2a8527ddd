"""The examples do what they say."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("the harness needs a Linux subreaper", allow_module_level=True)

from conformance.fixtures import unavailable
from conformance.harness import Trial

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


def test_demo_shows_what_stock_leaves_and_needs_no_node():
    with Trial() as trial:
        programs = trial.mkdir("bin")
        for name in ("sh", "awk", "touch", "setsid", "tail", "sleep"):
            (programs / name).symlink_to(shutil.which(name))
        env = {"PYTHONPATH": str(ROOT), "PATH": str(programs)}
        outcome = trial.start([sys.executable, "-m", "examples.demo"], env).wait()
    assert outcome.status == 0, outcome.stderr
    stock = "\n".join(line[:42] for line in outcome.stdout.splitlines())
    ours = "\n".join(line[42:] for line in outcome.stdout.splitlines())
    assert "tail -f search.log" in stock
    assert "sleep 600" in stock
    assert "processes left running: 0" in ours
    assert not outcome.left


@pytest.mark.parametrize("script", ["service.py", "async_service.py"])
def test_service_cancels_one_run_and_finishes_the_other(script):
    if not (shutil.which("node") or shutil.which("nodejs")):
        unavailable("node is not installed")
    with Trial() as trial:
        outcome = trial.start([sys.executable, EXAMPLES / script]).wait()
    assert outcome.status == 0, outcome.stderr
    long, short = sorted(outcome.stdout.splitlines())
    assert long.startswith("long: cancelled; cleared")
    assert long.endswith("nothing is left running")
    assert short == "short: finished; 48 reads match"
    assert not outcome.left


def test_hint_chooses_the_signal_and_tears_down():
    with Trial() as trial:
        state = trial.mkdir("state")
        run = trial.start(
            ["cwl-cleanup", "run", "cwltool", EXAMPLES / "hint.cwl", "--state", state]
        )
        run.wait_line("solving")
        assert [path.name for path in state.iterdir()] == ["solver.scratch"]
        run.signal(signal.SIGTERM)
        outcome = run.wait()
        assert [path.name for path in state.iterdir()] == ["solver.checkpoint"]
    assert outcome.status == 128 + signal.SIGTERM
    assert "waiting up to 30 s" in outcome.stderr
    assert not outcome.left
