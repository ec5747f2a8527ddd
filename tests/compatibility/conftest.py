import pytest
import releases

from conformance.fixtures import unavailable


@pytest.fixture(scope="session", params=releases.COMMITS)
def release(request):
    """The commit of each earlier release in turn."""
    return request.param


@pytest.fixture(scope="session")
def released(release, tmp_path_factory):
    """The environment in which a process runs that release."""
    try:
        return releases.export(release, tmp_path_factory.mktemp("released"))
    except LookupError as error:
        unavailable(str(error))
