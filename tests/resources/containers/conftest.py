import fcntl

import pytest
from support import command, no_engines


@pytest.fixture(params=["docker", "podman"])
def engine(request, testbed):
    return testbed(request.param)


@pytest.fixture
def trial(engine):
    with engine.trial() as trial:
        yield trial


@pytest.fixture
def reap(engine, trial):
    """It goes by labels too, so only one test at a time may have a dead run to look at."""
    env = no_engines(trial, but=engine.name)
    with (engine.state / f"{engine.name}-reap.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lambda *flags: command(trial, "reap", *flags, env=env)
