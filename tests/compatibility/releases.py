"""The earlier releases' packages, taken from the repository's history."""

import compileall
import subprocess
from pathlib import Path

COMMITS = ("c5bc7d3", "35cfb4f")
FIRST = COMMITS[0]
REPOSITORY = Path(__file__).resolve().parents[2]


def export(commit, directory):
    """Unpacks that release, and returns the environment in which a process imports it.

    Raises LookupError if git does not have the commit.
    """
    try:
        git = ["git", "-C", REPOSITORY, "archive", commit, "cwl_cleanup"]
        archive = subprocess.run(git, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise LookupError(f"git cannot find the released commit {commit} here") from None
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    compileall.compile_dir(directory, quiet=1)
    return {"PYTHONPATH": str(directory)}
