import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def elsewhere():
    """A directory on another file system than the trial's."""
    path = Path(tempfile.mkdtemp(dir="/dev/shm"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)
