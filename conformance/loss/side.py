"""Play a scene once, on stock or with the plugin, and note what has survived each act."""

import json
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from signal import SIGCONT, SIGKILL, SIGSTOP
from typing import Literal

from ..chaos import ours
from ..endings import KILL, TERM, Ending
from ..harness import NeverHappened, Outcome, Run, Trial
from ..harness.run import new_interpreter
from . import inventory
from .aim import Aim, Watch, is_stopped
from .marks import Marks
from .outdir import Lab
from .scene import Scene
from .stage import Stage
from .stall import stalled
from .user import User

Act = Literal["the run", "prune", "the rerun"]
_DOCUMENT = "workflow.cwl"
_STOCK_HANGS_AFTER = 2


@dataclass(frozen=True)
class Look:
    """The state of a scene after one act."""

    status: int | None
    has_delivered: bool
    """The runner printed an output object, which it does after delivery even if a step failed."""
    outputs: dict[str, str]
    """Each path in the scene that holds a whole output, and which output that is."""
    lab: dict[str, inventory.Item]
    harm_to_files: dict[str, str]
    harm_to_processes: dict[str, str]


@dataclass
class Record:
    looks: dict[Act, Look] = field(default_factory=dict)
    was_struck: bool = False
    """The blow was dealt. An aimed one is not, if delivery does not pass through its stage."""


class Side:
    """`env` is added to the environment of the runner and of the product's commands."""

    def __init__(
        self,
        scene: Scene,
        trial: Trial,
        stage: Stage,
        plugin: bool,
        patience: float,
        env: Mapping[str, str],
    ) -> None:
        self._scene, self._trial, self._stage, self._plugin = scene, trial, stage, plugin
        self._patience, self._env = patience, env
        trial.env = {k: v for k, v in trial.env.items() if not k.startswith("CWL_CLEANUP")}
        trial.env.update(stage.env, CWL_CLEANUP_DIR=str(trial.registry))
        trial.env["DOCKER_HOST"] = f"unix://{trial.directory}/no-engine.sock"
        self._marks, workflow = Marks(trial), scene.workflow
        self._lab = Lab(trial, scene.outdir, workflow)
        self._user = User(scene.work, workflow.held, trial, self._marks, stage.launchers["cwltool"])
        self._user.belongings.add_files("lab", self._lab.directory)
        self._record = Record()

    def play(self) -> Record:
        scene = self._scene
        self._write_workflow()
        first = self._start_runner(real=self._plugin and scene.launch == "command")
        self._bring_to_end(first)
        outcome = self._wait_for_first(first)
        self._user.work_afterwards()
        self._marks.end_first_run()
        resumed, workflow = None, scene.workflow
        if scene.rerun == "at once":
            resumed = self._wait(self._start_runner())
        elif self._plugin and scene.ending == "kill-all":
            self._wait(self._start_command("reap"))
        self._wait_for_helpers(first)
        if scene.rerun != "at once":
            self._look("the run", outcome)
        if scene.work.in_kept:
            self._user.work_in_kept()
            if self._plugin:
                self._wait(self._start_command("prune", "--yes"))
            self._look("prune", outcome)
        if resumed and workflow.held and workflow.steps[workflow.held].in_place:
            # One more run would update the cached file a second time, as it does on stock.
            self._look("the rerun", resumed)
        elif scene.rerun:
            self._look("the rerun", self._wait(self._start_runner()))
        return self._record

    def _write_workflow(self) -> None:
        scene, workflow = self._scene, self._scene.workflow
        scripts = []
        for index in range(len(workflow.steps)):
            text = workflow.script(index, self._user.preamble(index), scene.rerun == "at once")
            scripts.append(self._trial.write(f"marks/step{index}.sh", text))
        document = workflow.document(scripts, time_limit=scene.ending == "time limit")
        self._trial.write(_DOCUMENT, json.dumps(document))
        table = {"class": "File", "path": str(self._lab.table)}
        self._trial.write("job.json", json.dumps({"table": table}))

    def _bring_to_end(self, run: Run) -> None:
        scene, marks = self._scene, self._marks
        marks.wait(run, "held")
        self._user.work_beside(run)
        if scene.aim:
            marks.open_gate("held")
            marks.wait(run, "last")
            self._strike_in_delivery(run, scene.aim)
        elif scene.blow:
            self._strike(run)
        elif scene.ending != "time limit":
            if scene.ending == "failure":
                marks.fail_at_gate()
            marks.open_gate("held")
            marks.open_gate("last")

    def _strike_in_delivery(self, run: Run, aim: Aim) -> None:
        workflow = self._scene.workflow
        sources = [self._marks.step_directory(index) for index in range(len(workflow.steps))]
        results = {self._lab.out / name: data for name, data in workflow.results().items()}
        with Watch(run, self._lab.directory, sources, results) as watch:
            self._marks.open_gate("last")
            if not watch.halt_at(aim):
                return
        # Stock has no warden and no deadline, so a stall would change nothing for it.
        wardens = ours.named(run.processes(), ours.WARDEN) if aim.stalls else []
        with stalled(run, wardens[0], sources, self._lab.directory) if wardens else nullcontext():
            if cancel := self._strike(run):
                # If the runner went on at once, it would finish before `cancel` had even started.
                cancel.wait_until(lambda: not is_stopped(run.pid) or cancel.exited(), "an effect")
            run.signal(SIGCONT)

    def _strike(self, run: Run) -> Run | None:
        """Returns the `cancel` command, if that is the blow."""
        blow, self._record.was_struck = self._scene.blow, True
        if isinstance(blow, Ending):
            blow.send(run)
        elif not self._plugin:
            (TERM if blow == "cancel" else KILL).send(run)
        elif blow == "cancel":
            return self._start_command("cancel", _DOCUMENT)
        else:
            # All are stopped before any is killed, or one would see another die and act on it.
            run.signal(SIGSTOP)
            helpers = ours.helpers(run.processes())
            for number in (SIGSTOP, SIGKILL):
                for helper in helpers:
                    run.signal_descendant(helper, number)
            KILL.send(run)
        return None

    def _wait_for_first(self, run: Run) -> Outcome:
        """Stock's `--parallel` can hang for ever after a signal, and then its user kills it."""
        may_hang = not self._plugin and self._scene.runner == "parallel" and self._record.was_struck
        if may_hang and not run.exited(within=_STOCK_HANGS_AFTER):
            KILL.send(run)
        return self._wait(run)

    def _wait(self, run: Run) -> Outcome:
        outcome = run.wait(self._patience)
        if outcome.status is None:
            raise NeverHappened(f"no exit in time: {', '.join(map(str, outcome.left))}")
        return outcome

    def _wait_for_helpers(self, run: Run) -> None:
        """Those of a killed runner are still at work, and could yet delete something."""
        deadline = time.monotonic() + self._patience
        while self._plugin and (left := ours.helpers(run.wait_empty(0.05))):
            if time.monotonic() > deadline:
                raise NeverHappened(f"no exit in time: {', '.join(map(str, left))}")

    def _look(self, act: Act, outcome: Outcome) -> None:
        belongings, catalogue = self._user.belongings, self._scene.workflow.catalogue()
        self._record.looks[act] = Look(
            status=outcome.status,
            has_delivered=outcome.stdout.rstrip().endswith("}"),
            outputs=inventory.whole_outputs(self._trial.directory, catalogue),
            lab=inventory.tree(self._lab.directory),
            harm_to_files=belongings.harm_to_files(),
            harm_to_processes=belongings.harm_to_processes(),
        )

    def _start_runner(self, real: bool = False) -> Run:
        scene, trial = self._scene, self._trial
        if scene.runner == "toil":
            store = f"--jobStore={trial.directory / 'store'}"
            argv = ["toil-cwl-runner", store, "--retryCount=0", "--no-prepull"]
        else:
            argv = ["cwltool", "--disable-js-validation"]
            argv += ["--parallel"] * (scene.runner == "parallel")
            argv += [f"--cachedir={trial.directory / 'cache'}"] * scene.cached
        # The default prefix is the fork server's, since cwltool fixes it on import.
        argv += [
            f"--tmpdir-prefix={trial.tmp}/",
            f"--outdir={self._lab.out}",
            _DOCUMENT,
            "job.json",
        ]
        if real:
            return trial.start(["cwl-cleanup", "run", *argv], self._env, launcher=new_interpreter)
        env = {**self._env, "CWL_CLEANUP": "1" if self._plugin else None}
        launcher = self._stage.launchers["toil" if scene.runner == "toil" else "cwltool"]
        return trial.start(argv, env, launcher=launcher)

    def _start_command(self, *arguments: str) -> Run:
        launcher = self._stage.launchers["cwltool"]
        return self._trial.start(["cwl-cleanup", *arguments], self._env, launcher=launcher)
