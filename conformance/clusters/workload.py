"""A workflow of independent steps that wait, and log each notice that they get."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from ..engines import Cluster
from ..engines.containers import IMAGE

SCRATCH = "*.scratch"
"""Each tool leaves such a file in its temporary directory."""

# A tool stays for a second after its first notice, so that a second one would be logged too. Its
# children are in the background, because a shell puts off a trap until a foreground child ends.
_SCRIPT = """\
log=$1/$0; [ -d "$1" ] || log=$TMPDIR/$0.events
trap 'echo notice >>"$log"; noticed=1' TERM INT HUP
: >"$TMPDIR/$0.scratch"
setsid sleep 7002 &
{detach}
echo started >>"$log"
until [ "$noticed" ] || [ -e "$1/finish" ]; do sleep 0.5 & wait $!; done
[ "$noticed" ] || exit 0
sleep 1 & wait $!
exit 143
"""
_SBATCH = "sbatch --quiet --hold --output=/dev/null --wrap=true"


class Workload:
    """Steps nap01, nap02 and so on. If the bed has Docker, every other one is in a container."""

    def __init__(
        self, bed: Cluster, jobs: int, containers: bool | None = None, submits: bool = False
    ) -> None:
        """With `submits`, each tool outside a container leaves a job of its own with Slurm."""
        self._submits = submits
        self.steps = [f"nap{number:02}" for number in range(1, jobs + 1)]
        self._bed = bed
        self._logs = bed.mkdir("events")
        in_docker = bed.has_docker if containers is None else containers
        steps = {
            step: {"run": self._tool(step, in_docker and index % 2 == 0), "in": [], "out": []}
            for index, step in enumerate(self.steps)
        }
        workflow = {"cwlVersion": "v1.2", "class": "Workflow", "inputs": [], "outputs": []}
        self.document: Path = bed.write("naps.cwl", json.dumps({**workflow, "steps": steps}))

    def _tool(self, step: str, in_container: bool) -> dict[str, Any]:
        small = {"coresMin": 0.25, "ramMin": 256, "tmpdirMin": 16, "outdirMin": 16}
        docker = {"DockerRequirement": {"dockerPull": IMAGE}} if in_container else {}
        script = _SCRIPT.format(detach=_SBATCH if self._submits and not in_container else "")
        return {
            "class": "CommandLineTool",
            "id": f"{step}-tool",
            "requirements": {"ResourceRequirement": small, **docker},
            "baseCommand": ["sh", "-c", script, step, str(self._logs)],
            "inputs": [],
            "outputs": [],
        }

    def notices(self) -> dict[str, int]:
        """How many notices each tool has had, of those that have started.

        A container cannot see the home, so its tool logs in its temporary directory. Call this
        while it runs: that links the log into the home, where it outlasts the directory.
        """
        for host in self._bed.hosts():
            for log in files(self._bed.scratch(host), "*.events"):
                with contextlib.suppress(FileExistsError, FileNotFoundError):
                    os.link(log, self._logs / log.stem)
        logs = {path.name: path.read_text().split() for path in sorted(self._logs.glob("nap*"))}
        return {step: lines.count("notice") for step, lines in logs.items() if "started" in lines}

    def running(self) -> dict[str, str]:
        """The host of each tool that is in a process table now."""
        return {
            step: host
            for host, processes in self._bed.processes().items()
            for process in processes
            for step in self.steps
            if process.name == "sh" and process.command.endswith(f" {step} {self._logs}")
        }

    def finish(self) -> None:
        """Let the tools succeed, now and when they start. Those in containers cannot see this."""
        (self._logs / "finish").touch()


def files(roots: list[Path], pattern: str) -> list[Path]:
    """Like `rglob`, which may raise when a directory is removed during the search."""
    folders = (entry for root in roots for entry in os.walk(root))
    found = (Path(folder, name) for folder, _, names in folders for name in names)
    return [path for path in found if path.match(pattern)]
