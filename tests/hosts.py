"""Hosts that share only the trial's directory: each has its own name, pids and /tmp."""

import json
import os
import shlex
import sys
from pathlib import Path

from support import ended, no_engines

import cwl_cleanup
from conformance.fixtures import unavailable


class Host:
    """Its commands have no CWL_CLEANUP_DIR, so their registry is the default one in its /tmp."""

    def __init__(self, trial, name):
        if os.geteuid() != 0:
            unavailable("namespaces of its own need root")
        self.tmp = trial.mkdir(f"{name}-tmp")
        self._trial = trial
        needed = {Path(sys.prefix), Path(cwl_cleanup.__file__).parents[1], trial.directory}
        script = [f"hostname {name}"]
        for path in (path for path in needed if path.is_relative_to("/tmp")):
            (inside := self.tmp / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--bind", str(path), str(inside)]))
        script += [f"mount --rbind {self.tmp} /tmp", "sleep 1000"]
        new = ["unshare", "--uts", "--mount", "--pid", "--fork", "--mount-proc"]
        self._holder = trial.start([*new, "sh", "-c", f"{' && '.join(script)}; exit"])
        self._holder.wait_until(lambda: self._holder.processes("sleep"), "the host")
        (self._init,) = self._holder.processes("sh")
        self.env = {**no_engines(trial), "CWL_CLEANUP_DIR": None, "TMPDIR": "/tmp"}

    def start(self, *argv, **env):
        enter = ["nsenter", f"--target={self._init.pid}", "-u", "-m", "-p"]
        inside = ["env", f"--chdir={self._trial.directory}", *argv]
        return self._trial.start([*enter, *inside], {**self.env, **env})

    def command(self, *words, status=0, **env):
        return ended(self.start("cwl-cleanup", *words, **env), status)

    def json(self, *words, **options):
        return json.loads(self.command(*words, "--json", **options).stdout)

    def crash(self):
        self._holder.signal_descendant(self._init, 9)
        self._holder.wait()
