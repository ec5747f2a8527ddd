"""Wherever stock runs, so do we: under filters, under limits, and in a closed directory."""

import os
import signal
import sys

import pytest
import refusing
from support import DAEMON, READY, RUN, ended, needs, terminated, tool

AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")


def refusing_calls(*names):
    return [sys.executable, "-IS", refusing.__file__, ",".join(names)]


def limited(limits):
    return ["bash", "-c", f'ulimit {limits} && exec "$@"', "-"]


def cancelled_cleanly(run):
    run.wait_ready()
    run.signal(signal.SIGTERM)
    outcome = run.wait()
    assert outcome.status == 128 + signal.SIGTERM, outcome.stderr
    assert not [process for process in outcome.left if not process.zombie]
    assert "Traceback" not in outcome.stderr
    assert "nothing is left running" in outcome.stderr
    return outcome


@pytest.mark.parametrize("call", refusing.CALLS)
def test_a_refused_call_stops_neither_a_step_nor_its_teardown(trial, call):
    script = f"trap 'touch saved; exit' TERM; {DAEMON}"
    outcome = cancelled_cleanly(trial.start([*refusing_calls(call), *RUN, "sh", "-c", script]))
    assert (trial.directory / "saved").exists()
    assert ("the portable back end is in use" in outcome.stderr) == (call in ("subreaper", "prctl"))


def test_a_workflow_delivers_its_output_with_every_call_refused(trial):
    outputs = {"result": {"type": "File", "outputBinding": {"glob": "result"}}}
    path = tool(trial, "echo done >result", outputs=outputs)
    ended(trial.start([*refusing_calls(*refusing.CALLS), *RUN, "cwltool", path]))
    assert (trial.directory / "result").read_text() == "done\n"


@pytest.mark.parametrize("limits", ["-v 400000", "-s 1000000 -v 4000000", "-s 100000 -d 400000"])
def test_a_workflow_runs_in_little_address_space(trial, limits):
    script = f"cd {trial.directory}; ulimit -s >stack; sleep 1000 & {READY}; wait"
    run = trial.start([*limited(limits), *RUN, "cwltool", tool(trial, script)])
    run.wait_ready()
    assert "Traceback" not in terminated(run).stderr
    given = ended(trial.start([*limited(limits), "sh", "-c", "ulimit -s"])).stdout
    assert (trial.directory / "stack").read_text() == given


def runs_or_says_why_not(run):
    outcome = run.wait()
    assert not [process for process in run.wait_empty() if not process.zombie]
    if outcome.status != 0:
        assert outcome.status in (2, 126), outcome.stderr
        (line,) = outcome.stderr.splitlines()
        assert line.startswith("cwl-cleanup: ")
        assert "ulimit" in line
    return outcome.status == 0


@pytest.mark.parametrize(("files", "is_enough"), [(7, False), (9, False), (16, False), (64, True)])
def test_too_few_descriptors_are_named_in_one_line(trial, files, is_enough):
    assert runs_or_says_why_not(trial.start([*limited(f"-n {files}"), *RUN, "true"])) == is_enough


@as_root
@pytest.mark.parametrize("tasks", [1, 4, 5, 7, 8, 16])
def test_too_few_tasks_are_named_in_one_line(trial, ordinary_user, tasks):
    trial.directory.chmod(0o777)
    user = 200_000 + os.getpid()  # The limit counts all of a user's tasks, so this one has none.
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    run = trial.start([*become, *limited(f"-u {tasks}"), *RUN, "true"])
    assert runs_or_says_why_not(run) == (tasks == 16)


@as_root
def test_expressions_work_in_a_directory_that_the_user_may_not_enter(trial, ordinary_user):
    needs("node")
    for directory in (trial.directory, trial.tmp):
        directory.chmod(0o777)
    trial.mkdir("admin").chmod(0o700)
    javascript = {"requirements": {"InlineJavascriptRequirement": {}}, "arguments": ["$(1 + 1)"]}
    path = tool(trial, 'test "$0" = 2', **javascript)
    runner = [*RUN, "cwltool", "--outdir", trial.directory / "out", path]
    ended(trial.start(["env", "-C", "admin", *AS_NOBODY, *runner]))


@as_root
@pytest.mark.parametrize("where", ["admin", "admin/open"])
def test_a_command_inherits_a_directory_that_has_no_usable_path(trial, ordinary_user, where):
    trial.directory.chmod(0o777)
    trial.mkdir("admin").chmod(0o700)
    trial.mkdir("admin/open")
    run = trial.start(["env", "-C", where, *AS_NOBODY, *RUN, "readlink", "/proc/self/cwd"])
    assert ended(run).stdout == f"{trial.directory / where}\n"
