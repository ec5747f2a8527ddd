"""A cancel names any unused shared memory that appeared during the step, another test's too."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from conformance.fixtures import unavailable

_CLONE_NEWNS, _CLONE_NEWIPC = 0x20000, 0x8000000


def with_own_shared_memory(function):
    """Call it on a thread that has its own IPC namespace and /dev/shm, as all it starts will."""

    def call():
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNS | _CLONE_NEWIPC) == 0
        subprocess.run(["mount", "--make-rslave", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "shm", "/dev/shm"], check=True)
        return function()

    if os.geteuid() != 0:
        unavailable("namespaces of its own need root")
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()
