"""Sends a console event to a process group: sender.py EVENT GROUP PID...

A console event reaches only processes on the sender's own console, and a process has at most one.
So the sender is a process of its own, of the target's user, that leaves its console for that of a
member of the group. Without the leaving, AttachConsole fails with "Access is denied" (5); with no
console on either side, the calls fail with "The handle is invalid" (6).
"""

import sys

assert sys.platform == "win32"

import contextlib
import signal

import pywintypes
import win32api
import win32con
import win32console


def send(event: str, group: int, members: list[int]) -> "str | None":
    """What went wrong, if anything did."""
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, signal.SIG_IGN)  # we are about to share the target's console
    problem = "no process to attach to"
    for pid in members:  # the group's first process may have exited
        with contextlib.suppress(pywintypes.error):
            win32console.FreeConsole()
        try:
            win32console.AttachConsole(pid)
            win32api.SetConsoleCtrlHandler(
                lambda event: True, True
            )  # attaching resets the handlers
            win32api.GenerateConsoleCtrlEvent(getattr(win32con, event), group)
        except pywintypes.error as error:
            problem = f"{error.funcname} failed: {error.strerror} ({error.winerror})"
        else:
            return None
    return problem


if __name__ == "__main__":
    sys.exit(send(sys.argv[1], int(sys.argv[2]), [int(pid) for pid in sys.argv[3:]]))
