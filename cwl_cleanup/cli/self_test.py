"""In `doctor`: kills a real runner, and looks in the process table for what it had started."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading

import psutil

# The child leaves the session; both ignore TERM. They give up by themselves in the end.
_TOOL = """
import os, signal, subprocess, sys, time
for name in ("SIGTERM", "SIGBREAK"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
child = subprocess.Popen(sleeper, start_new_session=True)
print(os.getpid(), child.pid, flush=True)
time.sleep(60)
"""
_PATIENCE = 30


def run() -> str | None:
    """What went wrong, if anything did."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        env = {k: v for k, v in os.environ.items() if not k.startswith("CWL_CLEANUP")}
        env["CWL_CLEANUP_DIR"] = os.path.join(directory, "registry")
        argv = [
            sys.executable,
            "-m",
            "cwl_cleanup",
            "run",
            "--grace=0.2",
            sys.executable,
            "-c",
            _TOOL,
        ]
        with subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as runner:
            assert runner.stdout
            timer = threading.Timer(_PATIENCE, runner.kill)
            timer.start()
            pids = runner.stdout.readline().split()
            timer.cancel()
            family = psutil.Process(runner.pid).children(recursive=True) if pids else []
            for process in family:
                if process.cmdline()[1:4] == argv[1:4]:  # behind a Windows venv's launcher
                    process.kill()
            runner.kill()
        if not pids:
            return "the test command did not start"
        if not set(map(int, pids)) <= {process.pid for process in family}:
            return "the test command's processes were not below its keeper"
        left = family
        for _ in range(_PATIENCE * 10):
            if not (left := [p for p in psutil.wait_procs(left, 0.1)[1] if _is_alive(p)]):
                return None
        for process in left:
            process.kill()
        return f"{len(left)} processes outlived a killed runner"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
