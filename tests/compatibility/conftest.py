import pytest
import releases

from conformance.fixtures import unavailable


@pytest.fixture(scope="session")
def released_package(tmp_path_factory):
    try:
        return releases.export(tmp_path_factory.mktemp("released"))
    except LookupError as error:
        unavailable(str(error))


@pytest.fixture
def installation(trial, released_package):
    """Start a process with `installation.env`, wait until it is ready, and call `upgrade()`."""
    return releases.Installation(trial, released_package)
