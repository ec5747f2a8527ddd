"""An interactive shell in a real pty."""

import os
import re
import select
import sys

from .trial import Trial

ATTACH = (
    "import os, sys; tty = os.open(sys.argv[1], os.O_RDWR); "
    "[os.dup2(tty, n) for n in range(3)]; os.execvp(sys.argv[2], sys.argv[2:])"
)


class Terminal:
    """Leaving a `with` block closes the pty. The shell ends with its trial."""

    def __init__(self, trial: Trial) -> None:
        self.master, self.slave = os.openpty()
        bash = ["bash", "--norc", "--noediting", "-i"]
        # The run leads a session, so the first terminal that it opens becomes its own.
        self.run = trial.start(
            [sys.executable, "-c", ATTACH, os.ttyname(self.slave), *bash], {"PS1": "@ "}
        )
        self.unread = ""
        self.expect("@ ")

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.master)
        os.close(self.slave)

    def type(self, text: str) -> None:
        os.write(self.master, text.encode())

    def expect(self, pattern: str) -> str:
        while not (found := re.search(pattern, self.unread, re.M)):
            assert select.select([self.master], [], [], 120)[0], (
                f"no {pattern!r} in {self.unread!r}"
            )
            self.unread += os.read(self.master, 4096).decode(errors="replace").replace("\r", "")
        seen, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return seen

    def status(self) -> int:
        self.expect("@ ")
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=\d+\n").rpartition("=")[2])
        assert [process.name for process in self.run.processes()] == ["bash"]
        return status

    def tool_states(self) -> set[str]:
        return {p.state for p in self.run.processes() if p.name in ("sh", "sleep") and not p.zombie}
