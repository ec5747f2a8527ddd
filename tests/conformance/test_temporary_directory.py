"""A test session leaves the temporary directory as it found it."""

import sys
from pathlib import Path

import pytest
from support import ended

UNTIDY = """\
import os, subprocess, tempfile

def test_untidy(tmp_path):
    tempfile.mkstemp()
    subprocess.run(["mktemp", "-d"], check=True)
    (tmp_path / "closed/inner").mkdir(parents=True)
    (tmp_path / "closed").chmod(0)
    assert os.stat(tempfile.gettempdir()).st_mode & 0o777 == 0o777
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_what_tests_leave_is_removed(trial, workers):
    argv = [sys.executable, "-m", "pytest", "-p", "conformance.fixtures", "-p", "no:cwl"]
    argv += ["-n", workers, trial.write("test_untidy.py", UNTIDY)]
    ended(trial.start(argv, {"PYTHONPATH": str(Path(__file__).parents[2])}))
    assert not list(trial.tmp.iterdir())
