"""Waits for a child that saves, and passes nothing on. With `catches`, TERM is only logged."""

import signal
import subprocess
import sys
from pathlib import Path

if "catches" in sys.argv[2:]:
    signal.signal(signal.SIGTERM, lambda number, frame: print("stopping", file=sys.stderr))
child = subprocess.Popen([sys.executable, Path(__file__).with_name("saver.py"), sys.argv[1]])
sys.exit(child.wait())
