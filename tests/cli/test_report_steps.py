"""The report says how the run and each of its steps ended."""

import getpass
import json
import signal
import sys

import pytest
from support import DAEMON, RUN, as_json, command, ended, reports, shell, started, tool, workflow

from cwl_cleanup.core.step_table import StepTable, new_row

MEGABYTE = 1 << 20
HUNGRY = f"{sys.executable} -c 'x = b\"x\" * {200 * MEGABYTE}'"


def chain(trial, **scripts):
    """A workflow whose steps run one after another."""
    steps, source = {}, None
    for name, script in scripts.items():
        path = tool(trial, script, f"{name}.cwl", inputs={"x": "Any?"}, outputs={"out": "stdout"})
        steps[name] = {"run": str(path), "in": {"x": source} if source else {}, "out": ["out"]}
        source = f"{name}/out"
    return workflow(trial, steps)


def by_name(report):
    return {step["name"]: step for step in report["steps"]}


def test_a_failed_run_leads_with_its_status_and_its_failed_step(trial):
    ended(trial.start([*RUN, "cwltool", chain(trial, big=HUNGRY, bad="exit 7")]), 1)
    report = as_json(trial, "report")
    assert report["exit_status"] == 1
    assert report["run"]["user"] == getpass.getuser()
    assert report["run"]["directory"] == str(trial.directory)
    big, bad = report["steps"]
    assert (big["name"], big["state"], big["exit_status"]) == ("big", "succeeded", 0)
    assert (bad["state"], bad["exit_status"], bad["signal"]) == ("failed", 7, None)
    assert bad["peak_memory"] < 100 * MEGABYTE < 200 * MEGABYTE < big["peak_memory"]
    assert big["cpu"] > 0
    assert big["started"] + big["seconds"] <= bad["started"]
    _, ending, failure, *_ = command(trial, "report").stdout.splitlines()
    assert ending.startswith("Failed")
    assert failure == "Step bad failed: exit status 7"


def test_any_commands_status_is_reported(trial):
    ended(shell(trial, "exit 7"), 7)
    assert as_json(trial, "report")["exit_status"] == 7


@pytest.mark.parametrize(
    ("script", "fields", "state"),
    [
        ("exit 3", {"successCodes": [3]}, "succeeded"),
        ("true", {"outputs": {"o": {"type": "File", "outputBinding": {"glob": "no"}}}}, "failed"),
        ("sleep 1000", {"requirements": {"ToolTimeLimit": {"timelimit": 1}}}, "failed"),
    ],
)
def test_a_steps_state_is_the_runners_verdict(trial, script, fields, state):
    ended(trial.start([*RUN, "cwltool", tool(trial, script, **fields)]), int(state == "failed"))
    assert [step["state"] for step in reports(trial)[0]["steps"]] == [state]


def test_a_kill_that_we_did_not_send_is_said_to_be_so(trial):
    ended(trial.start([*RUN, "cwltool", tool(trial, f"{HUNGRY}; kill -KILL $$")]), 1)
    assert reports(trial)[0]["steps"][0]["signal"] == signal.SIGKILL
    text = command(trial, "report").stdout
    assert (
        "killed by SIGKILL, which cwl-cleanup did not send; out of memory? Its peak was 2" in text
    )


def test_our_own_kill_is_a_cancel(trial):
    run = started(trial, "trap '' TERM; touch mark.ready.1; sleep 1000", "--grace=0")
    run.signal(signal.SIGTERM)
    ended(run, 128 + signal.SIGTERM)
    text = command(trial, "report").stdout
    assert "Cancelled 1 step" in text
    assert "did not send" not in text


def test_the_steps_survive_a_kill_of_the_runner_and_hold_no_secret(trial):
    path = chain(trial, first="true hunter2", second=f"cd {trial.directory}; {DAEMON} # hunter2")
    run = trial.start([*RUN, "cwltool", "--preserve-entire-environment", path], {"KEY": "hunter2"})
    run.wait_ready()
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    (report,) = reports(trial)
    states = {name: step["state"] for name, step in by_name(report).items()}
    assert states == {"first": "succeeded", "second": "cancelled"}
    assert "hunter2" not in json.dumps(report)
    assert command(trial, "report").stdout.splitlines()[1].startswith("Died")


def test_toil_workers_steps_reach_the_leader(trial, toil):
    flags = ["--defaultMemory=10M", "--defaultDisk=1M", "--retryCount=0"]
    ended(trial.start([*RUN, toil, *flags, chain(trial, big=HUNGRY, bad="exit 7")]), 1)
    report = as_json(trial, "report")
    big, bad = report["steps"]
    assert report["exit_status"] == 1
    assert (big["state"], bad["state"], bad["exit_status"]) == ("succeeded", "failed", 7)
    assert big["peak_memory"] > 200 * MEGABYTE


def rows(count):
    for number in range(count):
        state = "failed" if number == 123 else "succeeded"
        step = {"name": f"s{number}", "started": number, "container": None}
        row = new_row(step, "here", number + 5, state, None)
        yield row | {"exit_status": 0, "peak_memory": 1 << 30 if number == 456 else 1}


def test_of_a_hundred_thousand_steps_the_notable_ones_are_kept_and_the_rest_counted():
    table, most = StepTable(), 0
    for row in rows(100_000):
        table.add([row], {})
        most = max(most, len(table.rows))
    assert most == 10_000
    assert {"s123", "s456", "s99999"} <= {row["name"] for row in table.rows}
    assert table.left_out == {"succeeded": 100_000 - len(table.rows)}


def test_a_thousand_steps_fit_on_a_screen(trial):
    ended(shell(trial, "true"))
    (path,) = trial.registry.glob("history/*.json")
    report = json.loads(path.read_text())
    report["run"]["started"] = 0
    report |= {"steps": list(rows(1000)), "steps_left_out": {"succeeded": 5}}
    path.write_text(json.dumps(report))
    text = command(trial, "report").stdout
    assert len(text.splitlines()) <= 24
    for part in ("s123", "s456", "(all 1,000)", "5 at once", "leaves out 5 steps"):
        assert part in text
