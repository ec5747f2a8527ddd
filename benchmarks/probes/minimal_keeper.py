"""minimal_keeper.py FD: a keeper that makes the system calls that the promises need, and no more.

Each step is recorded and told to a warden before it has a process. It gets a mark and a group, its
identity is recorded, and the kernel is asked whether any of it is left. There is no event loop, no
second thread and no handling of any fault, so this keeper could not even be cancelled.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from typing import NoReturn

from cwl_cleanup.system.linux import groups, hidden, marks, procfs

_LONGEST = 1 << 16


def be_warden(keeper: socket.socket) -> NoReturn:
    while message := keeper.recv(_LONGEST):
        json.loads(message)
    os._exit(0)


def run_step(line: socket.socket, warden: socket.socket, entry: int) -> bool:
    """Returns whether there was another step."""
    with groups.leaderless() as group:
        message, files, *_ = socket.recv_fds(line, _LONGEST, 2)
        if not message:
            return False
        (argv, env, cwd), (stdin, out) = json.loads(message), files
        warden.send(message)
        os.pwrite(entry, message, 0)
        with marks.applied(marks.new() or 1):
            tool = subprocess.Popen(
                argv, env=env, cwd=cwd, stdin=stdin, stdout=out, stderr=out, process_group=group
            )
        os.pwrite(entry, json.dumps([argv, procfs.process(tool.pid)]).encode(), 0)
        status = tool.wait()
        warden.send(json.dumps([status, hidden.is_our_child(os.P_ALL, 0)]).encode())
        line.send(str(status).encode())
    os.pwrite(entry, b"null", 0)
    os.close(stdin)
    os.close(out)
    return True


def main(line: socket.socket) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if (warden := os.fork()) == 0:
        ours.close()
        be_warden(theirs)
    with ours, theirs, tempfile.TemporaryFile() as entry:
        while run_step(line, ours, entry.fileno()):
            pass
    os.waitpid(warden, 0)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
