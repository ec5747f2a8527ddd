import os
import sys

import pytest

if sys.platform == "linux":
    pytest_plugins = ["conformance.fixtures"]
else:  # the harness needs a subreaper; system/any_platform judges by the process table instead
    collect_ignore = [name for name in os.listdir(os.path.dirname(__file__)) if name != "system"]
    collect_ignore_glob = ["system/test_*"]

for variable in [name for name in os.environ if name.startswith("CWL_CLEANUP")]:
    del os.environ[variable]

try:
    from hypothesis import settings
except ImportError:  # under Wine
    pass
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("CWL_CLEANUP_DIR", str(tmp_path / "registry"))
    return tmp_path / "registry"


@pytest.fixture(autouse=True)
def no_default_services(request, tmp_path_factory, monkeypatch):
    """For a test that opens a scope in this process. A trial sees to that itself."""
    if sys.platform == "linux" and "trial" not in request.fixturenames:
        from conformance.harness import default_services

        env = default_services.hide(dict(os.environ), tmp_path_factory.getbasetemp() / "guards")
        for name in os.environ.keys() - env.keys():
            monkeypatch.delenv(name)
        monkeypatch.setenv("PATH", env["PATH"])


@pytest.fixture
def terminal(trial):
    from conformance.harness.terminal import Terminal

    with Terminal(trial) as terminal:
        yield terminal
