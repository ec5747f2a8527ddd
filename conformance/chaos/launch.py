"""Set a trial up for its plan, and start its commands: the run, the rerun and `reap`."""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..engines.containers import DockerLike
from ..harness import Run, Trial
from ..harness.run import new_interpreter
from ..runner import Runner
from .breakable import HangingEngine, HangingStore, SmallDisk
from .holdings import Place
from .plan import Plan
from .stage import Stage
from .workflow import GATE

GRACE = 0.3
_SETTINGS = {"CWL_CLEANUP_GRACE": str(GRACE), "CWL_CLEANUP_LINGER": "0.05"}


class Starter:
    """`env` is added to the environment of each of the product's commands."""

    def __init__(
        self, plan: Plan, trial: Trial, stage: Stage, plugin: bool, env: Mapping[str, str]
    ) -> None:
        self.plan, self.trial, self.plugin = plan, trial, plugin
        self._stage, self._env = stage, env
        self.docker: DockerLike | None
        self.docker, container = stage.docker() if plan.workflow.needs_docker else (None, "")
        self.report = trial.directory / "report.json"
        trial.env["PATH"] = stage.path
        self.disk = SmallDisk(trial) if plan.has("full-registry") else None
        self.store = HangingStore(trial, stage.launcher()) if plan.has("hung-store") else None
        self.job_store = (self.store.path if self.store else trial.directory) / "store"
        self.engine = self._attach_docker()
        variables = tuple(f"{k}={v}" for k, v in trial.env.items() if k.startswith("DOCKER_"))
        self.place = Place(trial.directory, container, variables)
        if plan.workflow.holding("shared-memory"):
            trial.defer(self.place.remove_segments)

    def first(self) -> Run:
        plan = self.plan
        self.trial.write("workflow.cwl", json.dumps(plan.workflow.document(self.place)))
        env = {"CWL_CLEANUP_REPORT": str(self.report)}
        if plan.ending == "timeout":
            env["CWL_CLEANUP_TIMEOUT"] = f"{plan.moment.delay:.3f}"
        return self._start(plan.launch, again=False, env=env, max_files=plan.max_files)

    def again(self, *flags: str) -> Run:
        """Run it to the end, from the same cache or job store."""
        self.trial.write(GATE, "")
        return self._start("warm", *flags, again=True, env={})

    def reap(self) -> Run:
        launcher = self._stage.launcher() if self.plan.launch == "warm" else new_interpreter
        env = {**self._env, "CWL_CLEANUP": None}
        return self.trial.start(["cwl-cleanup", "reap", "--json"], env, launcher=launcher)

    def files(self) -> list[Path]:
        """Every file of the trial. No link or mount is entered, since the store may hang."""
        found, folders = [], [str(self.trial.directory)]
        while folders:
            with contextlib.suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        found.append(Path(entry.path))
                    elif entry.name not in ("mounted", "disk"):
                        folders.append(entry.path)
        return found

    def marks(self, kind: str) -> set[int]:
        """The steps that have made this mark. A container's is in its output directory."""
        if self.plan.workflow.has("container"):
            names = [path.name for path in self.files()]
        else:
            names = os.listdir(self.trial.directory)
        return {int(name[len(kind) + 1]) for name in names if name.startswith(f"{kind}.")}

    def volumes(self) -> list[str]:
        """The anonymous volumes of a tool's own `docker run`."""
        if not self.docker or not self.plan.workflow.holding("docker-run"):
            return []
        label = f"--filter=label={self.place.volume_label}"
        return self.docker.call("docker", "volume", "ls", "--quiet", label).stdout.split()

    def _attach_docker(self) -> HangingEngine | None:
        if not self.docker:
            return None
        self.trial.defer(self._remove_volumes)  # It runs after the containers have been removed.
        self.docker.attach(self.trial)
        programs = self.trial.mkdir("bin")
        self.trial.env["PATH"] = f"{programs}{os.pathsep}{self.trial.env['PATH']}"
        if self.plan.has("hung-engine"):
            return HangingEngine(self.trial, programs)
        (programs / "docker").symlink_to(shutil.which("docker") or "docker")
        return None

    def _remove_volumes(self) -> None:
        if self.docker and (volumes := self.volumes()):
            self.docker.call("docker", "volume", "rm", *volumes, check=False)

    def _start(
        self,
        launch: str,
        *flags: str,
        again: bool,
        env: dict[str, str],
        max_files: int | None = None,
    ) -> Run:
        plan, directory = self.plan, self.trial.directory
        command = [*self._command(), *flags]
        if self.plugin and launch == "command":
            command = ["cwl-cleanup", "run", *command]
        options = [f"--outdir={directory / ('second' if again else 'first')}"]
        if plan.runner != "toil" and (again or not plan.validate_js):
            options.append("--disable-js-validation")
        inputs = {"again": again, "password": f"secret-of-{self.trial.name}"}
        workflow = directory / "workflow.cwl"
        argv = Runner(command).argv(self.trial, workflow, inputs, self.docker, options)
        by_variable = self.plugin and launch != "command" and plan.runner != "asyncio"
        variables = {**_SETTINGS, **env, **self._env, "CWL_CLEANUP": "1" if by_variable else None}
        is_warm = launch == "warm"
        launcher = self._stage.launcher(plan.runner == "toil") if is_warm else new_interpreter
        return self.trial.start(argv, variables, max_files=max_files, launcher=launcher)

    def _command(self) -> list[str]:
        plan = self.plan
        if plan.runner == "toil":
            store = f"--jobStore={self.job_store}"
            return ["toil-cwl-runner", store, "--clean=never", "--retryCount=0", "--no-prepull"]
        command = ["asyncio-service" if plan.runner == "asyncio" and self.plugin else "cwltool"]
        if plan.is_parallel:
            command.append("--parallel")
        if plan.cached:
            command.append(f"--cachedir={self.trial.directory / 'cache'}")
        if plan.workflow.fails:  # Or the order of the steps would decide which of them run.
            command.append("--on-error=continue")
        return [*command, f"--tmpdir-prefix={self.trial.tmp}/"]
