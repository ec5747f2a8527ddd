"""What `doctor` advises mends the install, for each way of installing a runner."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import DAEMON, needs, no_engines, tool

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installers"), pytest.mark.timeout(900)]

ROOT = Path(__file__).resolve().parents[2]
UV = f"uv venv -q --python {sys.executable}"
INSTALLERS = {
    "pip": f"{UV} --seed env && uv pip install -q --python env cwltool",
    "uv": f"uv tool install -q --python {sys.executable} cwltool --with six",
    "pipx": f"pipx install -q --python {sys.executable} cwltool",
    "conda": "micromamba create -q -y -p ./env -c conda-forge cwltool",
}


def sh(script, where, env=None):
    done = subprocess.run(script, shell=True, cwd=where, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """The command `cwl-cleanup`, installed from a built wheel into an environment of its own."""
    where = tmp_path_factory.mktemp("wheel")
    sh(f"uv build -q --wheel -o . {ROOT} && {UV} env && uv pip install -q -p env ./*.whl", where)
    return where / "env/bin/cwl-cleanup"


def cwltool_check(trial, ours, env):
    checks = json.loads(trial.start([ours, "doctor", "--json"], env).wait().stdout)["checks"]
    return next(check for check in checks if check["name"] == "cwltool")


def assert_advice_mends(trial, ours, tmp_path, extra):
    path = f"{tmp_path}/env/bin:{tmp_path}/bin:{no_engines(trial)['PATH']}"
    env = {**extra, "PATH": path}
    check = cwltool_check(trial, ours, env)
    assert check["status"] == "failed"
    sh(check["remedy"], tmp_path, {**os.environ, **env})
    assert cwltool_check(trial, ours, env)["status"] == "ok"
    path = tool(trial, f"cd {trial.directory}; {DAEMON}")
    run = trial.start(["cwltool", path], {**env, "CWL_CLEANUP": "1"})
    run.wait_ready()
    run.signal(9)
    assert not run.wait_empty()
    return check


@pytest.mark.parametrize(
    ("installer", "advice"),
    [
        ("pip", "-m pip install"),
        ("uv", "uv tool install cwltool --with six --with "),
        ("pipx", "pipx inject cwltool"),
        ("conda", "-m pip install"),
    ],
)
def test_a_runner_in_another_environment(trial, ours, tmp_path, installer, advice):
    needs(*["micromamba"] * (installer == "conda"))
    places = {
        "UV_TOOL_DIR": f"{tmp_path}/uv",
        "UV_TOOL_BIN_DIR": f"{tmp_path}/bin",
        "PIPX_HOME": f"{tmp_path}/pipx",
        "PIPX_BIN_DIR": f"{tmp_path}/bin",
        "PIPX_MAN_DIR": f"{tmp_path}/man",
    }
    sh(INSTALLERS[installer], tmp_path, {**os.environ, **places})
    assert advice in assert_advice_mends(trial, ours, tmp_path, places)["remedy"]


def test_a_hook_that_python_does_not_read(trial, ours, tmp_path):
    (wheel,) = ours.parents[2].glob("*.whl")
    sh(f"{UV} env && uv pip install -q -p env cwltool rich rich-argparse psutil", tmp_path)
    sh(f"uv pip install -q -p env --no-deps --target module {wheel}", tmp_path)
    check = assert_advice_mends(trial, ours, tmp_path, {"PYTHONPATH": f"{tmp_path}/module"})
    assert "reads no .pth file" in check["detail"]
