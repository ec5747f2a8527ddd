"""Saves under `except KeyboardInterrupt`, and has no handler for TERM."""

import sys
import time
from pathlib import Path

try:
    Path(sys.argv[1], "mark.ready.0").touch()
    time.sleep(1000)
except KeyboardInterrupt:
    time.sleep(0.3)
    Path(sys.argv[1], "mark.saved.0").touch()
    sys.exit(130)
