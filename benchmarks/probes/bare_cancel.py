"""bare_cancel.py STEPS: print the seconds that the least possible cancel of so many steps takes.

As in the product, each step has three directories, a runner's thread that waits for it, and a
keeper that is a fork of the warden. Here that keeper only signals its tool, waits and exits.
"""

import gc
import importlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time

from cwl_cleanup.system import system

_DIRECTORIES = 3


def keep(line: socket.socket) -> None:
    system.close_files_except([0, 1, 2, line.fileno()])
    with subprocess.Popen(["sleep", "1000"]) as tool:
        line.send(b"started")
        line.recv(1)
        tool.terminate()
    os._exit(0)


def fork_keeper() -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        if (pid := os.fork()) == 0:
            keep(theirs)
    ours.recv(16)
    return pid, ours


def main(steps: int) -> None:
    importlib.import_module("cwl_cleanup.warden.main")
    gc.freeze()
    directories = [tempfile.mkdtemp() for _ in range(_DIRECTORIES * steps)]
    keepers = [fork_keeper() for _ in range(steps)]
    threads = [threading.Thread(target=line.recv, args=[1]) for _, line in keepers]
    for thread in threads:
        thread.start()
    began = time.perf_counter()
    for _, line in keepers:
        line.send(b"!")
    for thread in threads:
        thread.join()
    for pid, _ in keepers:
        os.waitpid(pid, 0)
    for directory in directories:
        os.rmdir(directory)
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(int(sys.argv[1]))
