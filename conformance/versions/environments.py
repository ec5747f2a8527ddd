"""Builds an environment with uv: first the runner, then this checkout beside it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from ..runner import Runner
from .rows import TOIL, Environment, Row

ROOT = Path(__file__).resolve().parents[2]


class NotBuilt(Exception):
    """The message says why."""


def _uv(*words: object) -> str:
    done = subprocess.run(["uv", "--quiet", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise NotBuilt(" ".join(done.stderr.split())[-300:])
    return done.stdout


def _installed(prefix: Path) -> set[str]:
    lines = _uv("pip", "freeze", "--python", prefix).splitlines()
    return {line for line in lines if not line.startswith("cwl-cleanup")}


def build_wheel(directory: Path) -> Path:
    """Of the checkout as it is now, so that an edit during a long run changes nothing."""
    _uv("build", "--wheel", "--clear", "--out-dir", directory / "dist", ROOT)
    return next((directory / "dist").glob("*.whl"))


def build(environment: Environment, directory: Path, wheel: Path) -> str:
    """A runner that is there is kept. Returns the versions. Raises NotBuilt."""
    prefix = directory / environment.name
    stamp = prefix / f"built-{hashlib.sha256(wheel.read_bytes()).hexdigest()[:16]}"
    if not stamp.exists():  # Each slice of a long run would otherwise install the same again.
        for old in prefix.glob("built-*"):
            old.unlink()
        stamp.write_text(_install(environment, prefix, wheel))
    return stamp.read_text()


def _install(environment: Environment, prefix: Path, wheel: Path) -> str:
    if not prefix.exists():
        _uv("venv", "--python", environment.python or sys.executable, prefix)
    _uv("pip", "install", "--python", prefix, *environment.requirements)
    before = _installed(prefix)
    _uv("pip", "install", "--python", prefix, "--reinstall-package", "cwl-cleanup", wheel)
    if changed := before - _installed(prefix):
        raise NotBuilt(f"installing the plugin replaced {', '.join(sorted(changed))}")
    python = subprocess.check_output([prefix / "bin/python", "--version"], text=True).strip()
    runners = (line for line in before if line.startswith(("toil", "cwltool", "cwl-utils")))
    return ", ".join([*sorted(runners, reverse=True), python]).replace("==", " ")


def runner_of(row: Row, directory: Path) -> Runner:
    """Toil finds its worker on PATH."""
    scripts = directory / row.environment.name / "bin"
    env = {
        "PATH": os.pathsep.join([str(scripts), *os.get_exec_path()]),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    flags = ["--retryCount=0"] if row.runner == TOIL else []
    return Runner((str(scripts / "cwl-cleanup"), "run", row.runner, *flags), env)
