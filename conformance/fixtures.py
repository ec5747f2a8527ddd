"""A pytest plugin: `pytest_plugins = ["conformance.fixtures"]`."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import NoReturn

import pytest

from .engines import Engine, Testbed, Unavailable
from .harness import Trial
from .warm import WarmServer

_OUTER_TMPDIR = "CWL_TESTS_OUTER_TMPDIR"


@pytest.hookimpl(tryfirst=True)  # before pytest chooses where `tmp_path` goes
def pytest_configure(config: pytest.Config) -> None:
    """Give the session a TMPDIR that it removes: stock runners and killed ones leave files."""
    if hasattr(config, "workerinput"):  # An xdist worker has inherited it.
        return
    outer = tempfile.gettempdir()
    # It is short because some paths hold sockets, and open to all because some tests change user.
    directory = os.path.join(outer, f"t{os.urandom(3).hex()}")
    os.mkdir(directory)
    os.chmod(directory, 0o1777)
    changes = pytest.MonkeyPatch()
    config.add_cleanup(lambda: _remove_tree(directory))
    config.add_cleanup(changes.undo)
    changes.setenv(_OUTER_TMPDIR, outer)
    changes.setenv("TMPDIR", directory)
    changes.setattr(tempfile, "tempdir", directory)
    config.option.basetemp = config.option.basetemp or os.path.join(directory, "pytest")


def _remove_tree(directory: str) -> None:
    """Some tests leave directories that their owner may not list or change."""
    for parent, names, _ in os.walk(directory):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    shutil.rmtree(directory)


def unavailable(reason: str) -> NoReturn:
    """Skip the test; in CI, where a skip would hide a whole tier, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def testbed() -> Callable[[str], Engine]:
    """`testbed("docker")` is that engine, running."""
    engines = Testbed()

    def up(name: str) -> Engine:
        try:
            with pytest.MonkeyPatch.context() as changes:
                # An engine's daemon stays up after the session and its TMPDIR have gone.
                changes.setenv("TMPDIR", os.environ[_OUTER_TMPDIR])
                return engines.up(name)
        except Unavailable as error:
            unavailable(str(error))

    return up


@pytest.fixture
def trial() -> Iterator[Trial]:
    if sys.platform != "linux":
        pytest.skip("the harness needs a Linux subreaper")
    with Trial() as trial:
        yield trial


@pytest.fixture(scope="session")
def warm_server() -> Iterator[WarmServer]:
    with WarmServer.start() as server:
        yield server


@pytest.fixture(scope="session")
def ordinary_user() -> str | None:
    """An unprivileged user for `Trial(user)`: None if the tests already run as one."""
    if os.geteuid() != 0:
        return None
    try:
        argv = [sys.executable, "-c", "import cwl_cleanup"]
        subprocess.run(argv, user="nobody", extra_groups=[], cwd="/", check=True)
    except (OSError, subprocess.CalledProcessError):
        unavailable(f"the user nobody cannot run {sys.executable} and import cwl_cleanup")
    return "nobody"


@pytest.fixture(scope="session")
def toil() -> str:
    """The name of Toil's CWL runner, if it is installed beside this Python."""
    if not shutil.which("toil-cwl-runner", path=os.path.dirname(sys.executable)):
        unavailable("Toil is not installed: install the toil extra")
    return "toil-cwl-runner"
