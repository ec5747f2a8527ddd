"""A runner in which something has moved still runs, and we claim no more than we did."""

import json
import signal
import sys

import pytest
from support import READY, RUN, command, ended, no_engines, python, reports, terminated, tool

from conformance.mutation import source, workflow
from conformance.mutation.cases import all_cases

pytestmark = pytest.mark.slow

CASES = {str(case): case for case in all_cases()}
VARIABLE = ["env", "CWL_CLEANUP=1"]
ONLY_PROCESSES = "process is left, but containers and batch jobs were not tracked"


def renamed(trial, name="cwltool.job"):
    source.copy_with_rename(CASES[name], library := trial.mkdir("library"))
    return {"PYTHONPATH": str(library)}


@pytest.mark.parametrize(
    ("name", "launch", "result"),
    [
        ("cwltool.job", RUN, workflow.FELL_BACK),
        ("cwltool.job.JobBase.timelimit", VARIABLE, workflow.FELL_BACK),
        ("cwltool.workflow_job.WorkflowJob.try_make_job", RUN, workflow.PROTECTED),
        ("toil.common.Toil.createBatchSystem", RUN, workflow.FELL_BACK),
    ],
)
def test_a_cancel_leaves_no_process_and_a_true_verdict(toil, name, launch, result):
    assert workflow.judge(CASES[name], launch) == (result, True)


@pytest.mark.parametrize("launch", [RUN, VARIABLE])
def test_it_keeps_its_streams_descriptors_and_status_and_is_warned_of_once(trial, launch):
    inputs = {"word": {"type": "string", "inputBinding": {}}}
    outputs = {"said": {"type": "stdout"}}
    path = tool(trial, 'echo "$0"; exit 3', inputs=inputs, outputs=outputs, stdout="said")
    trial.write("job.json", '{"word": "hello"}')
    line = f'exec "$@" cwltool --quiet --write-summary /dev/fd/7 {path} - <job.json 7>summary'
    outcome = ended(trial.start(["sh", "-c", line, "-", *launch], renamed(trial)), 1)
    (said,) = (line for line in outcome.stderr.splitlines() if "cwl-cleanup" in line)
    assert "cwltool.job is missing. For now it runs under one keeper" in said
    assert "To mend: upgrade cwl-cleanup, or install a cwltool from" in said
    assert json.loads((trial.directory / "summary").read_text())["said"]["size"] == len("hello\n")
    (report,) = reports(trial)
    assert (report["exit_status"], report["run"]["only_processes"]) == (1, True)


def test_the_warden_of_a_killed_runner_claims_only_processes_too(trial):
    path = tool(trial, f"cd {trial.directory}; {READY}; exec sleep 1000")
    run = trial.start([*RUN, "--grace=1", "cwltool", path], renamed(trial))
    run.wait_ready()
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    shown = command(trial, "report").stdout
    assert ONLY_PROCESSES in " ".join(shown.lower().split()), shown


def test_doctor_says_what_has_moved(trial):
    env = {**renamed(trial), "PATH": no_engines(trial)["PATH"]}
    env["PATH"] = f"{trial.mkdir('only')}:{env['PATH']}"
    (trial.directory / "only/toil-cwl-runner").symlink_to("/bin/true")  # Toil is slow to load.
    checks = json.loads(command(trial, "doctor", "--json", status=1, env=env).stdout)["checks"]
    (check,) = (check for check in checks if check["name"] == "cwltool")
    assert check["status"] == "failed"
    assert "cwltool.job is missing; it runs under one keeper" in check["detail"]


def test_the_api_raises_and_leaves_the_runner_usable(trial):
    script = """
        import sys, cwl_cleanup
        for attempt in range(2):
            try:
                with cwl_cleanup.Scope():
                    import cwltool.main
            except cwl_cleanup.CleanupError as error:
                print(error)
        import cwltool.main
        sys.exit(cwltool.main.main(["--quiet", sys.argv[1]]))
    """
    run = python(trial, script, tool(trial, f"touch {trial.mark}"), env=renamed(trial))
    assert ended(run).stdout.count("cwltool.job is missing. Upgrade cwl-cleanup") == 2
    assert trial.mark.exists()


def test_under_the_variable_a_call_of_main_runs_as_stock_and_says_so(trial):
    script = "import sys, cwltool.main; sys.exit(cwltool.main.main(sys.argv[1:]))"
    argv = [*VARIABLE, sys.executable, "-c", script, tool(trial, f"touch {trial.mark}")]
    outcome = ended(trial.start(argv, renamed(trial)))
    assert outcome.stderr.count("For now nothing that it starts is protected") == 1
    assert trial.mark.exists()
    assert not reports(trial)


def test_a_release_that_is_too_old_is_not_patched(trial):
    (trial.mkdir("cwltool-3.1.20240508115724.dist-info") / "METADATA").write_text(
        "Name: cwltool\nVersion: 3.1.20240508115724\n"
    )
    path = tool(trial, f"cd {trial.directory}; {READY}; exec sleep 1000")
    run = trial.start([*RUN, "--grace=1", "cwltool", path], {"PYTHONPATH": str(trial.directory)})
    run.wait_ready()
    stderr = terminated(run).stderr
    assert "cannot protect cwltool 3.1.20240508115724: it is older than" in stderr
    assert stderr.rstrip().endswith(ONLY_PROCESSES)


def test_a_runner_that_another_import_hook_loads_is_named(trial):
    script = """
        import sys, cwl_cleanup
        from importlib.machinery import PathFinder
        with cwl_cleanup.Scope() as scope:
            sys.meta_path.insert(0, PathFinder)
            import cwltool
        print(scope.report)
    """
    assert "another import hook loaded cwltool" in ended(python(trial, script)).stdout
