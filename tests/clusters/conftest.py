"""The beds of `conformance/engines`. One runs at a time, and is stopped when another is wanted.

Only the tests marked `in_ci` run unless CWL_ALL_CLUSTERS is set, since the rest take many minutes.
CWL_SLURM_BED=slurm-24.11 runs those of Slurm on that bed.
"""

import contextlib
import os

import pytest

from conformance.engines import Testbed, Unavailable
from conformance.fixtures import unavailable


def pytest_configure(config):
    config.addinivalue_line("markers", "in_ci: a cluster test that runs without CWL_ALL_CLUSTERS")


@pytest.fixture(scope="module")
def running_beds():
    """A bed stays up for the module's next test, which saves its start."""
    beds = {}
    yield beds
    for bed in beds.values():
        bed.down()


@pytest.fixture
def start_bed(request, running_beds):
    """`start_bed("site-slurm", DOCKER="1")` is that bed, running and idle."""
    if not (request.node.get_closest_marker("in_ci") or os.environ.get("CWL_ALL_CLUSTERS")):
        pytest.skip("set CWL_ALL_CLUSTERS=1 to run it")
    with contextlib.ExitStack() as stack:

        def start(name, **options):
            if name == "site-slurm":
                name = os.environ.get("CWL_SLURM_BED", name)
            for other in running_beds.keys() - {name}:
                running_beds.pop(other).down()
            try:
                running_beds[name] = Testbed().cluster(name)
                return stack.enter_context(running_beds[name].use(**options))
            except Unavailable as error:
                unavailable(str(error))

        yield start


@pytest.fixture
def slurm(start_bed):
    return start_bed("site-slurm")
