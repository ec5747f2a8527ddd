"""bare_keeper.py FD: the least that a keeper could do. It starts each command, and waits for it.

It makes no record, mark or process group, tells no warden, and proves nothing.
"""

import json
import os
import socket
import subprocess
import sys


def main(line: socket.socket) -> None:
    while (message := socket.recv_fds(line, 1 << 16, 2))[0]:
        (argv, env, cwd), (stdin, output) = json.loads(message[0]), message[1]
        status = subprocess.call(argv, env=env, cwd=cwd, stdin=stdin, stdout=output, stderr=output)
        line.send(str(status).encode())
        os.close(stdin)
        os.close(output)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
