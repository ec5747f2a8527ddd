"""What a packager builds works by itself, and installing it changes no runner."""

import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import ended

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("release")]

ROOT = Path(__file__).resolve().parents[2]


def uv(*words):
    subprocess.run(["uv", "--quiet", *words], check=True)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """uv builds the wheel from the sdist, so a file that the sdist lacks is missed in both."""
    directory = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", directory, ROOT)
    return directory


def test_no_requirement_can_make_an_installer_upgrade_what_a_runner_uses(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        lines = message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
    requirements = [Requirement(line) for line in lines]
    for extra in ("", "toil"):
        wanted = [r for r in requirements if not r.marker or r.marker.evaluate({"extra": extra})]
        assert "cwltool" in {r.name for r in wanted}
        assert [r for r in wanted if r.specifier] == []
        # The newest of these would pull up the libraries of a cwltool that is too old to have it.
        assert not {"cwl-utils", "schema-salad"} & {r.name for r in wanted}


def test_the_wheel_runs_the_sdists_demo_outside_the_checkout(trial, dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        top = sdist.getnames()[0].partition("/")[0]
        assert {f"{top}/{name}" for name in ("LICENSE", "run-tests.sh")} <= set(sdist.getnames())
        wanted = [f"{top}/examples", f"{top}/conformance"]
        subprocess.run(["tar", "-xf", sdist.name, "-C", trial.directory, *wanted], check=True)
    venv = trial.directory / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--no-deps", next(dist.glob("*.whl")))
    # Borrow the dependencies. Python runs no .pth file in a directory that a .pth file names.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(libraries))
    script = "import sys, cwltool.main\nsys.exit(cwltool.main.run())\n"
    (venv / "bin/cwltool").write_text(f"#!{venv}/bin/python\n{script}")
    (venv / "bin/cwltool").chmod(0o755)
    demo = ["env", "-C", top, venv / "bin/python", "-m", "examples.demo"]
    assert "processes left running: 0" in ended(trial.start(demo)).stdout
