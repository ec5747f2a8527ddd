"""The beds of `conformance/engines`. One runs at a time, and each is stopped after its test.

Only the tests marked `in_ci` run unless CWL_ALL_CLUSTERS is set, since the rest take many minutes.
"""

import contextlib
import os

import pytest

from conformance.engines import Testbed, Unavailable
from conformance.fixtures import unavailable


def pytest_configure(config):
    config.addinivalue_line("markers", "in_ci: a cluster test that runs without CWL_ALL_CLUSTERS")


@pytest.fixture
def start_bed(request):
    """`start_bed("site-slurm", DOCKER="1")` is that bed, running and idle."""
    if not (request.node.get_closest_marker("in_ci") or os.environ.get("CWL_ALL_CLUSTERS")):
        pytest.skip("set CWL_ALL_CLUSTERS=1 to run it")
    with contextlib.ExitStack() as stack:

        def start(name, **options):
            try:
                bed = Testbed().cluster(name)
                stack.callback(bed.down)
                return stack.enter_context(bed.use(**options))
            except Unavailable as error:
                unavailable(str(error))

        yield start
