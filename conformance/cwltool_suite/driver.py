"""Runs pytest on cwltool's tests, as a script, inside the network namespace.

    driver.py WORK RESULTS SHARD SHARDS [pytest arguments]

With CWL_CLEANUP set, each test is one run of `cwl_cleanup.enable()`. Each test adds a line to
RESULTS: its outcome, a tab and its id.
"""

import fcntl
import json
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path

import pytest

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Recorder:
    def __init__(self, results: Path, plugin: bool, share: slice) -> None:
        self._results = results
        self._plugin = plugin
        self._share = share
        self._outcome = "passed"

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[self._share]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._outcome = "passed"
        if self._plugin:
            import cwl_cleanup

            cwl_cleanup.enable()
        try:
            return (yield)
        finally:
            if self._plugin and (unconfirmed := cwl_cleanup.shutdown().unconfirmed):
                print(f"\n{item.nodeid} left something unconfirmed: {unconfirmed}")
                self._outcome = "failed"
            with self._results.open("a") as results:
                print(self._outcome, item.nodeid, sep="\t", file=results)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.outcome in ("failed", "skipped") and self._outcome != "failed":
            self._outcome = report.outcome


def _start_loopback() -> None:
    """Some tests serve HTTP to themselves."""
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"refusing to run the tests with these network interfaces: {interfaces}")
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _require_keeper() -> None:
    """Without this check, a plugin that did nothing would have us compare stock with stock."""
    from cwltool.factory import Factory

    import cwl_cleanup

    tool = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
    with tempfile.NamedTemporaryFile("w", suffix=".cwl") as file:
        json.dump({**tool, "baseCommand": ["sh", "-c", f"test $PPID != {os.getpid()}"]}, file)
        file.flush()
        cwl_cleanup.enable()
        try:
            Factory().make(file.name)()
        finally:
            cwl_cleanup.shutdown()


def main(work: str, results: str, shard: str, shards: str, *arguments: str) -> int:
    _start_loopback()
    os.chdir(Path(work, "suite"))
    # It goes last, so that the environment's own packages win.
    sys.path.append(str(Path(work, "dependencies")))
    plugin = "CWL_CLEANUP" in os.environ
    if plugin:
        import cwl_cleanup  # noqa: F401  # A compiled cwltool must be imported after it.
    recorder = Recorder(Path(results), plugin, slice(int(shard), None, int(shards)))
    status = pytest.main(list(arguments), [recorder])
    if plugin:
        _require_keeper()
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return 0 if status in (*finished, pytest.ExitCode.NO_TESTS_COLLECTED) else 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
