"""What the scenes of one slice share: private namespaces, a PATH, and the fork servers."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from ..engines import Unavailable
from ..harness import Launcher
from ..warm import WarmServer
from . import server

THIS_CHECKOUT = Path(__file__).resolve().parents[2]

_CLONE_NEWNS, _CLONE_NEWIPC = 0x20000, 0x8000000
_FOR_TOOLS = ("bash", "sh", "chmod", "ln", "mkdir", "nohup", "sleep", "stat", "tail", "tmux")


@dataclass(frozen=True)
class Stage:
    env: Mapping[str, str]
    """It has a PATH with no engine's or scheduler's client, so `reap` asks none of this machine."""
    launchers: Mapping[str, Launcher]


@contextlib.contextmanager
def open_stage(product: Path = THIS_CHECKOUT, toil: bool = True) -> Iterator[Stage]:
    """It moves this thread into new namespaces for good. Raises `Unavailable`.

    Play the scenes on this thread, or on threads that it starts afterwards.
    """
    found = {name: shutil.which(name) for name in _FOR_TOOLS}
    if missing := [name for name, path in found.items() if not path]:
        raise Unavailable(f"the scenes need {', '.join(missing)}")
    _enter_namespaces()
    with contextlib.ExitStack() as stack:
        programs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loss-")))
        programs.chmod(0o755)
        for name, program in found.items():
            (programs / name).symlink_to(str(program))
        launchers = {}
        for runner in ["cwltool", "toil"] if toil else ["cwltool"]:
            with mock.patch.dict(os.environ, {server.PRODUCT: str(product), server.RUNNER: runner}):
                launchers[runner] = stack.enter_context(WarmServer.start(server.__name__)).launcher
        path = os.pathsep.join([str(programs), str(Path(sys.executable).parent)])
        yield Stage({"PATH": path, "PYTHONPATH": str(product)}, launchers)


@contextlib.contextmanager
def stage_on_a_thread(
    product: Path = THIS_CHECKOUT, toil: bool = False
) -> Iterator[tuple[Stage, Executor]]:
    """For a caller that must stay in its own namespaces. It gives its scenes to the executor."""
    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as stack:
        yield thread.submit(stack.enter_context, open_stage(product, toil)).result(), thread


def _enter_namespaces() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS | _CLONE_NEWIPC):
        reason = os.strerror(ctypes.get_errno())
        raise Unavailable(f"the scenes need root, for namespaces of their own: {reason}")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-ttmpfs", "shm", "/dev/shm"], check=True)
