import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cwl_cleanup

RECEIVERS = {
    "RunnerToWarden": "warden/warden.py",
    "WardenToRunner": "client/connection.py",
    "WardenToKeeper": "keeper/forked.py",
    "KeeperToWarden": "warden/pool.py",
}


@pytest.mark.slow
def test_mypy_fails_if_a_message_is_left_unhandled(tmp_path):
    package = shutil.copytree(Path(cwl_cleanup.__file__).parent, tmp_path / "cwl_cleanup")
    text = (package / "core/messages.py").read_text()
    text = text.replace(
        "StepOrder =", 'class New(TypedDict):\n    type: Literal["new"]\nStepOrder ='
    )
    for union in RECEIVERS:
        text = text.replace(f"{union} = ", f"{union} = New | ")
    (package / "core/messages.py").write_text(text)
    files = [f"cwl_cleanup/{file}" for file in RECEIVERS.values()]
    argv = [sys.executable, "-m", "mypy", "--strict", *files]
    lines = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert {line.partition(":")[0] for line in lines if '"unhandled"' in line} == set(files)
