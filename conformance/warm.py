"""A fork server that has cwltool and its schema loaded, which saves a second on every run.

It forks a subreaper for each run, and that forks the runner, which then does what the `cwltool`
command would. The plugin is not loaded until then.

Another module can take the place of cwltool here, if it has a `load` and a `become` like these.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from .harness import reaper


@dataclass(frozen=True)
class WarmServer:
    address: str
    """All that another process needs in order to use this server."""

    @classmethod
    @contextlib.contextmanager
    def start(cls, programs: str = __name__) -> Iterator["WarmServer"]:
        """`programs` names the module whose `load` and `become` the server calls."""
        with (
            tempfile.TemporaryDirectory(prefix="warm-") as directory,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as requests,
        ):
            requests.bind(address := os.path.join(directory, "socket"))
            descriptor = requests.fileno()
            code = f"from {__name__} import _serve; _serve({descriptor}, {programs!r})"
            with subprocess.Popen(
                [sys.executable, "-c", code],
                cwd=Path(__file__).resolve().parents[1],
                env={k: v for k, v in os.environ.items() if k != "CWL_CLEANUP"},
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
                start_new_session=True,
            ):
                requests.close()  # So that a request to a dead server fails, and does not wait.
                yield cls(address)

    @contextlib.contextmanager
    def launcher(self, sock: socket.socket) -> Iterator[None]:
        """For `Trial.start` of a command that the server can become."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            client.connect(self.address)
            socket.send_fds(client, [b"."], [sock.fileno()])
        yield


def load() -> None:
    """Do in the server what every run would otherwise do for itself."""
    import cwltool.main  # noqa: F401
    from cwltool.process import get_schema

    get_schema("v1.2")
    get_schema("v1.0")  # cwltool takes its File type from here, whatever the document's version.


def _serve(descriptor: int, name: str) -> None:
    """Until stdin closes."""
    programs = import_module(name)
    programs.load()
    gc.freeze()  # Or each fork's collector would touch, and so copy, the whole heap.
    requests = socket.socket(fileno=descriptor)
    while requests in select.select([requests, sys.stdin], [], [])[0]:
        [channel] = socket.recv_fds(requests, 1, 1)[1]
        if os.fork() == 0:
            requests.close()
            reaper.serve(socket.socket(fileno=channel), programs.become)
        os.close(channel)
        _reap(os.WNOHANG)
    _reap(0)


def _reap(options: int) -> None:
    """Wait for the subreapers, so that `time` counts the CPU of the runs too."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def take_on(argv: list[str], env: dict[str, str]) -> None:
    """Give this fork the state of an interpreter that was started with this command."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv = argv


def become(request: reaper.Request) -> NoReturn:
    """Leaves by SystemExit, all the way up, so that exit hooks run as they do in the command."""
    import cwltool.main

    take_on(request["argv"], request["env"])
    if os.environ.get("CWL_CLEANUP"):
        import cwl_cleanup

        cwl_cleanup.enable()
    # Without a callback, cwltool would throw the loaded schema away.
    sys.exit(cwltool.main.run(sys.argv[1:], custom_schema_callback=lambda: None))
