"""What users' programs rely on, and what passes between two Python environments."""

import json
import sys
from pathlib import Path

import pytest
import scenarios
from support import ended, python, stand_in

HOOK = '__import__("cwl_cleanup.startup").startup.activate()'
PROBE, SETTINGS = "_CWL_CLEANUP_PROBE", "_CWL_CLEANUP_SETTINGS"
FLAGS = ["--grace=1m", "--signal=INT", "--linger=3", "--spare=a", "--spare=b", "--fail-fast"]
FLAGS += ["--timeout=1h", "--name=handed", "--lease=off", "--host-teardown", "--report=report.json"]


def test_a_program_written_for_the_release_runs(trial):
    program = Path(__file__).with_name("public_user.py")
    run = trial.start([sys.executable, program], scenarios.stand_ins(trial))
    assert ended(run).stdout == "everything works\n"


def test_the_commands_script_finds_its_entry_point(trial):
    source = "import sys; from cwl_cleanup.cli import main; sys.exit(main())"
    assert json.loads(ended(python(trial, source, "ps", "--json")).stdout)["runs"] == []


@pytest.mark.parametrize("depth", ["hook", "seams"])
def test_the_hook_answers_a_probe(trial, depth):
    env = stand_in(trial, "cwltool", HOOK, sys.executable) | {"CWL_CLEANUP": "1", PROBE: depth}
    run = trial.start(["sh", "-c", "cwltool --version; exit $?"], env)
    word, _, text = ended(run).stdout.partition(" ")
    answer = json.loads(text)
    assert (word, answer["python"], answer["parent"]) == (PROBE, sys.executable, run.pid)
    if depth == "seams":
        assert answer["version"].startswith("cwltool ") and answer["problem"] is None


@pytest.mark.parametrize("older", ["the command", "the runner"])
def test_run_hands_its_settings_to_a_runner_of_another_release(trial, released, older):
    paths = [released["PYTHONPATH"], ""]
    command_path, runner_path = paths if older == "the command" else reversed(paths)
    # A shell script shares no Python with `run`, so it counts as another environment.
    shown = f"os.environ.get('CWL_CLEANUP'), os.environ.get('{SETTINGS}'), os.getpid()"
    runner = trial.mkdir("other") / "cwltool"
    runner.write_text(f"{HOOK}\nimport os\nprint({shown})\n")
    script = f'PYTHONPATH={runner_path} exec {sys.executable} {runner} "$@"'
    env = stand_in(trial, "cwltool", script) | {"PYTHONPATH": command_path, "CWL_CLEANUP": "0"}
    run = trial.start(["cwl-cleanup", "run", *FLAGS, "cwltool"], env)
    # The same pid shows that the probe was understood: otherwise a keeper would run the script.
    assert ended(run).stdout == f"0 None {run.pid}\n"
    assert json.loads((trial.directory / "report.json").read_text())["run"]["name"] == "handed"
