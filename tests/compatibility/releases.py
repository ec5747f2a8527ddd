"""The released package, installed in a trial's directory, where it can be upgraded."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path

import cwl_cleanup

COMMIT = "c5bc7d3"
REPOSITORY = Path(__file__).resolve().parents[2]
TODAY = Path(cwl_cleanup.__file__).parent


def export(directory):
    """Unpacks the released package there, and returns its path. Raises LookupError without it."""
    try:
        git = ["git", "-C", REPOSITORY, "archive", COMMIT, "cwl_cleanup"]
        archive = subprocess.run(git, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise LookupError(f"git cannot find the released commit {COMMIT} here") from None
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    compileall.compile_dir(directory, quiet=1)
    return Path(directory) / "cwl_cleanup"


class Installation:
    """A process that is started with `env` imports this copy: the release, until `upgrade()`."""

    def __init__(self, trial, package):
        self.directory = trial.mkdir("installed")
        self.env = {"PYTHONPATH": str(self.directory)}
        shutil.copytree(package, self.directory / "cwl_cleanup")

    def upgrade(self):
        """As pip does it: the old files are gone, and today's are at the same path."""
        shutil.rmtree(self.directory / "cwl_cleanup")
        shutil.copytree(TODAY, self.directory / "cwl_cleanup")


def entry_point(job, *arguments):
    """The command with which a released runner calls into today's files."""
    boot = (
        "import os, sys; sys.path += sys.argv[2].split(os.pathsep); "
        "from cwl_cleanup.keeper.main import main; main(*sys.argv[3:])"
    )
    # The shell stands for the runner: our process makes a group, which a session's leader cannot.
    python = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-I", "-S"]
    return [*python, "-c", boot, "cwl-warden", TODAY.parent, job, *arguments]
