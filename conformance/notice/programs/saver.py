"""Saves after INT or TERM. Like many programs, it takes a second signal as an order to give up."""

import os
import signal
import sys
import time
from pathlib import Path


def save(number: int, frame: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    time.sleep(0.2)
    Path(sys.argv[1], f"mark.saved.{os.getpid()}").touch()
    sys.exit(1)


signal.signal(signal.SIGINT, save)
signal.signal(signal.SIGTERM, save)
Path(sys.argv[1], f"mark.ready.{os.getpid()}").touch()
time.sleep(1000)
