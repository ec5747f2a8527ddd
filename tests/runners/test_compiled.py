"""conda-forge's cwltool, which is compiled with mypyc."""

import json
import os
import shutil
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
import support

from conformance.fixtures import unavailable

# One worker builds the environment once. That may take longer than the usual limit for a test.
pytestmark = [pytest.mark.xdist_group("conda-forge"), pytest.mark.timeout(900)]

PROJECT = Path(__file__).resolve().parents[2]
MAIN = "import sys, cwltool.main; sys.exit(cwltool.main.main(sys.argv[1:]))"
API = """
    import json, signal, sys
    {first}
    from cwltool.factory import Factory
    import cwl_cleanup

    inputs = {{"mark": sys.argv[3]}} if sys.argv[2:] else {{}}
    try:
        with cwl_cleanup.Scope() as scope:
            signal.signal(signal.SIGTERM, lambda *_: scope.cancel())
            print(json.dumps(Factory().make(sys.argv[1])(**inputs)))
    except cwl_cleanup.Cancelled:
        sys.exit(128 + signal.SIGTERM)
"""


def api(first):
    return ["python", "-c", textwrap.dedent(API.format(first=first))]


# Each way is a command, a value for CWL_CLEANUP, and the status after TERM.
WAYS = {
    "run": ([*support.RUN, "cwltool"], None, 128 + signal.SIGTERM),
    "variable": (["cwltool"], "1", 128 + signal.SIGTERM),
    "variable-and-main": (["python", "-c", MAIN], "1", None),
    "import-package": (api("import cwl_cleanup"), None, 128 + signal.SIGTERM),
    "import-scope": (api("from cwl_cleanup import Scope"), None, 128 + signal.SIGTERM),
    "import-after-hook-was-off": (api("import cwl_cleanup"), "0", 128 + signal.SIGTERM),
    "import-as-a-toil-worker": (
        api("import cwltool.errors, cwl_cleanup"),
        None,
        128 + signal.SIGTERM,
    ),
}


@pytest.fixture(scope="session")
def conda_prefix(tmp_path_factory):
    micromamba = shutil.which("micromamba")
    if not micromamba:
        unavailable("micromamba is not on PATH")
    prefix = tmp_path_factory.mktemp("conda") / "env"
    channel = ["--override-channels", "--channel=conda-forge"]
    create = [micromamba, "create", "--quiet", "--yes", f"--prefix={prefix}", *channel]
    subprocess.run([*create, "cwltool", "pip"], check=True)
    subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", PROJECT], check=True)
    assert list(prefix.glob("lib/python*/site-packages/cwltool/job.*.so")), "it is not compiled"
    yield prefix
    shutil.rmtree(prefix)


@pytest.fixture
def start(trial, conda_prefix):
    def start(argv, switch=None, **env):
        path = os.pathsep.join([str(conda_prefix / "bin"), trial.env["PATH"]])
        return trial.start(argv, {"PATH": path, "CWL_CLEANUP": switch, "PYTHONPATH": None, **env})

    return start


def loaded_from(start, first, switch=None):
    """The file name extensions of a module that we patch and of one that we do not."""
    show = "import cwltool.job as a, schema_salad.validate as b; print(a.__file__, b.__file__)"
    outcome = support.ended(start(["python", "-c", f"{first}; {show}"], switch))
    return [Path(file).suffix for file in outcome.stdout.split()]


@pytest.mark.parametrize("way", WAYS)
def test_a_run_gives_its_result(trial, start, way):
    command, switch, _ = WAYS[way]
    # The output is whole only if the step is held open until its late writer has finished.
    outcome = support.ended(start([*command, trial.case("late-writer")], switch))
    assert json.loads(outcome.stdout) == {"text": "complete\n"}


def test_an_expression_gives_its_result(trial, start):
    outcome = support.ended(start([*support.RUN, "cwltool", trial.case("js-non-ascii")]))
    assert json.loads(outcome.stdout) == {"text": "é€" * 4999}


@pytest.mark.parametrize("way", WAYS)
def test_a_cancel_leaves_nothing(trial, start, way):
    command, switch, status = WAYS[way]
    run = start([*command, trial.case("daemon"), "--mark", trial.mark], switch)
    run.wait_ready()
    assert run.processes("cwl-keeper")
    run.signal(signal.SIGTERM)
    if status is None:
        # A script's signals stay its own, so it dies at once and its warden ends the rest.
        assert run.wait().status == -signal.SIGTERM
        assert not run.wait_empty()
    else:
        support.ended(run, status)


def test_a_failed_step_is_reported_with_compiled_exceptions(trial, start):
    command, _, _ = WAYS["import-as-a-toil-worker"]
    outcome = support.ended(start([*command, support.tool(trial, "exit 7")]), 1)
    assert outcome.stderr.splitlines()[-1].endswith("WorkflowStatus: Completed permanentFail")


def test_only_what_we_patch_is_loaded_from_source(start):
    assert loaded_from(start, "import cwl_cleanup") == [".py", ".so"]


@pytest.mark.parametrize("switch", [None, "0"])
def test_installed_but_off_it_stays_compiled(start, switch):
    assert loaded_from(start, "pass", switch) == [".so", ".so"]


@pytest.mark.parametrize("call", ["cwl_cleanup.enable()", "cwl_cleanup.Scope().__enter__()"])
def test_imported_before_us_it_says_what_to_do(start, call):
    run = start(["python", "-c", f"import cwltool.factory, cwl_cleanup; {call}"])
    message = support.ended(run, 1).stderr.splitlines()[-1]
    assert "cannot protect cwltool: it is compiled, and was imported" in message
    assert "Put `import cwl_cleanup` above" in message


def test_without_its_sources_it_says_what_to_do(trial, start, conda_prefix):
    installed = next(conda_prefix.glob("lib/python*/site-packages/cwltool"))
    copy = shutil.copytree(installed, trial.mkdir("library") / "cwltool")
    for binary in copy.rglob("*.so"):
        binary.with_name(binary.name.partition(".")[0] + ".py").unlink()
    argv = [*support.RUN, "cwltool", trial.case("late-writer")]
    outcome = support.ended(start(argv, PYTHONPATH=str(copy.parent)))
    assert f"its source {copy}" in outcome.stderr
    assert "--no-binary cwltool" in outcome.stderr


def test_importing_the_package_imports_nothing_else(trial):
    source = """
        import sys
        before = set(sys.modules)
        import cwl_cleanup
        print(*set(sys.modules) - before)
    """
    assert support.ended(support.python(trial, source)).stdout.split() == ["cwl_cleanup"]
