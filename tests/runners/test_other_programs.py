"""Other programs use cwltool's libraries, and the standard's name for a runner."""

import subprocess
import sys
from unittest import mock

import pytest
from support import READY, RUN, ended, python, terminated, tool

from cwl_cleanup import Scope


def test_an_expression_may_have_no_time_limit():
    from cwl_utils.sandboxjs import get_js_engine

    with Scope():
        assert get_js_engine().eval("(1 + 1)", timeout=None) == 2


@pytest.mark.parametrize(
    "target", ["subprocess.check_output", "subprocess.run", "cwltool.cuda.subprocess.check_output"]
)
def test_a_later_change_to_subprocess_is_not_hidden(target):
    from cwltool import cuda

    stock = dict(vars(subprocess))

    def is_called():
        with mock.patch(target, side_effect=OSError) as replacement:
            cuda.cuda_version_and_device_count()
        return replacement.called

    with Scope():
        assert is_called()
    assert is_called()
    assert vars(subprocess) == stock


def test_a_replaced_popen_runs_the_tool_and_the_run_is_not_called_clean(trial):
    source = """
        import subprocess, sys, cwl_cleanup, cwltool.factory
        class Mine(subprocess.Popen):
            def __init__(self, args, *more, **options):
                print("mine", args[0])
                super().__init__(args, *more, **options)
        with cwl_cleanup.Scope() as scope:
            tool = cwltool.factory.Factory().make(sys.argv[1])
            subprocess.Popen = Mine
            tool()
        print(len(scope.report.unconfirmed))
    """
    assert ended(python(trial, source, tool(trial, "true"))).stdout == "mine sh\n1\n"


def script_named_cwl_runner(trial, source):
    path = trial.write("cwl-runner", f"#!{sys.executable}\n{source}\n")
    path.chmod(0o755)
    return path


def test_a_foreign_cwl_runner_is_kept_as_any_other_command(trial):
    script = f"env >environment; {READY}; exec sleep 1000"
    source = f"import subprocess; subprocess.call(['sh', '-c', {script!r}])"
    run = trial.start([*RUN, script_named_cwl_runner(trial, source)])
    run.wait_ready()
    assert "lacks the plugin" not in terminated(run).stderr
    assert "CWL_CLEANUP=" not in (trial.directory / "environment").read_text()


@pytest.mark.parametrize(
    ("source", "runs"), [("pass", 0), ("from cwltool.main import run; run(['--version'])", 1)]
)
def test_the_variable_acts_only_on_a_cwl_runner_that_we_know(trial, source, runs):
    env = {"CWL_CLEANUP": "1", "CWL_CLEANUP_REPORT": "report.json"}
    ended(trial.start([script_named_cwl_runner(trial, source)], env))
    assert (trial.directory / "report.json").exists() == bool(runs)
