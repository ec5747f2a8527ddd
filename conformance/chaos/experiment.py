"""Carry out one plan, and check from outside that every promise was kept."""

import contextlib
import dataclasses
import json
import os
import pprint
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from signal import SIGKILL

from ..endings import describe_status, leaked
from ..harness import Outcome, Process, Run, Trial
from ..harness.proctable import is_dying
from ..harness.run import PATIENCE
from . import ours, outputs, report_truth, witnesses
from .disturbance import Disturbance
from .exit_status import is_explained, ran_out_of_descriptors
from .faults import HANGS, KILLS
from .holdings import SCRATCH_FILE
from .launch import GRACE, Starter
from .plan import Plan
from .remains import Remains, find_remains
from .result import Result
from .stage import Stage

_HANG_TAKES = 100.0
"""Extra patience during a hang. The product's bounded waits add up to less."""


def run_plan(
    plan: Plan,
    stage: Stage,
    *,
    plugin: bool = True,
    patience: float = 20,
    keep: bool = False,
    env: Mapping[str, str] | None = None,
) -> Result:
    """The plugin's violations keep their logs, unless `env` has changed how the product runs."""
    with Trial() as trial:
        experiment = _Experiment(Starter(plan, trial, stage, plugin, env or {}), stage, patience)
        result = experiment.result
        with _bystander(trial, result):
            experiment.run()
        if keep or (result.violations and plugin and not env):
            trial.write("plan.txt", pprint.pformat(plan, width=100))
            trial.keep, result.logs = True, trial.directory
        return result


@contextlib.contextmanager
def _bystander(trial: Trial, result: Result) -> Iterator[None]:
    """A lookalike, with the tools' own command, user, directory and environment."""
    argv = ["setpriv", "--pdeathsig=KILL", "sleep", "1000"]
    with subprocess.Popen(
        argv, cwd=trial.directory, env=trial.env, start_new_session=True
    ) as sleep:
        try:
            yield
            if sleep.poll() is not None:
                result.violations.append("a bystander process was killed")
        finally:
            sleep.kill()


class _Experiment:
    def __init__(self, starter: Starter, stage: Stage, patience: float) -> None:
        self._starter, self._stage, self._plan = starter, stage, starter.plan
        self._patience = patience + _HANG_TAKES * self._plan.has(*HANGS)
        self._done = Disturbance(starter)
        self._doubts: list[report_truth.Report] = []
        self.result = Result()

    def run(self) -> None:
        plan, starter, hearing = self._plan, self._starter, witnesses.Hearing()
        with hearing.listening(starter.trial.directory):
            run, outcome = self._first_run()
        if outcome.status is None:
            return
        run.close()
        self._check_signals(hearing.testimonies, outcome)
        if plan.against_stock and starter.plugin:
            self._compare_with_stock(outcome)
        if plan.rerun and not self.result.violations:
            self._rerun(outcome)

    def _first_run(self) -> tuple[Run, Outcome]:
        plan, starter, done = self._plan, self._starter, self._done
        with self._load():
            done.prepare()
            run = starter.first()
            self._wait_moment(run)
            done.deliver(run)
            outcome = run.wait(self._patience + PATIENCE * (plan.ending == "none"))
        if outcome.status is None and done.did("hung-store") and is_dying(run.pid):
            # A call that the mount's daemon took before it was stopped outlasts even a KILL.
            self.result.checks.append("held by the kernel")
            done.lift()
            outcome = run.wait(self._patience)
        self.result.status, self.result.struck = outcome.status, list(done.struck)
        if outcome.status is None:
            self._blame("the run", [f"did not exit in time: {', '.join(map(str, outcome.left))}"])
            done.lift()
        else:
            self._check_status(outcome)
            self._check_ending(run, outcome)
        return run, outcome

    def _blame(self, who: str, faults: Iterable[str]) -> None:
        self.result.violations += [f"{who} {fault}" for fault in faults]

    @contextlib.contextmanager
    def _load(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for _ in range(2 * self._plan.load):
                hog = ["timeout", "3", "sh", "-c", "while :; do :; done"]
                stack.callback(
                    self._starter.trial.start(hog, launcher=self._stage.launcher()).close
                )
            yield

    def _wait_moment(self, run: Run) -> None:
        plan, moment = self._plan, self._plan.moment
        every = 0.03 if plan.runner == "toil" or plan.workflow.needs_docker else 0.008
        deadline, polls = time.monotonic() + PATIENCE, 0
        while len(self._have_reached(moment.mark)) < moment.count:
            time.sleep(every)
            # Asking the subreaper costs more than the look at the marks, so it is done less often.
            if (polls := polls + 1) % 16:
                continue
            # An early exit is judged by its status. A step that fails for want of descriptors
            # may leave the runner waiting for an endless sibling, and that is no hang.
            if run.exited() or ran_out_of_descriptors(plan, run.stderr):
                break
            if time.monotonic() > deadline:
                self._blame("the run", ["hung before it was disturbed"])
                break
        run.exited(within=moment.delay)

    def _have_reached(self, mark: str) -> set[int]:
        """Toil removes a finished container step's marks, but its output is then in the store."""
        marked = self._starter.marks(mark)
        if self._plan.runner != "toil" or not self._plan.workflow.has("container"):
            return marked
        stored = {path.name for path in self._starter.files() if path.parent.name == "files"}
        steps = enumerate(self._plan.workflow.steps)
        return marked | {i for i, s in steps if s.kind == "container" and f"out{i}" in stored}

    def _check_status(self, outcome: Outcome) -> None:
        if outcome.status == 0:
            self._blame("the run", outputs.wrong_outputs(self._starter, outcome))
        elif not is_explained(self._plan, self._done, outcome):
            self._blame("the run", [f"ended with {describe_status(outcome.status)}"])

    def _check_signals(self, testimonies: list[witnesses.Testimony], outcome: Outcome) -> None:
        plan, done = self._plan, self._done
        if testimonies:
            self.result.checks.append("signals")
        # With no room in the registry, a successor cannot know who has been notified.
        if not (done.did("full-registry") and done.did(*KILLS)):
            self._blame("the run", witnesses.notified_twice(testimonies))
        # A second signal ends the grace period, and a failure gives cause at an unknown time.
        if not (done.did("second-signal") or ran_out_of_descriptors(plan, outcome.stderr)):
            holds = [step.hold for step in plan.workflow.steps]
            self._blame("the run", witnesses.killed_early(testimonies, done.began, holds, GRACE))

    def _check_ending(self, run: Run, outcome: Outcome) -> None:
        starter, done = self._starter, self._done
        is_orphaned = done.did("kill-all") or (
            outcome.status == -SIGKILL and done.did("kill-warden")
        )
        has_doubts = False
        if is_orphaned:
            self._wait_for_survivors(run)
            if report := self._report():  # One of them may have finished the run in `reap`'s place.
                self._doubts += report["unconfirmed"]
        else:
            has_doubts = self._check_own_teardown(run, outcome)
        done.lift()
        if starter.plugin and (is_orphaned or has_doubts or done.did(*HANGS)):
            self._check_reap(run)
        elif is_orphaned:
            self._blame_remains("the run", find_remains(starter, run.processes(), done))
        self._check_finished_steps(outcome)

    def _wait_for_survivors(self, run: Run) -> None:
        """Keepers that have lost their warden end their steps. `reap` must not do it for them."""
        deadline = time.monotonic() + self._patience
        while survivors := self._survivors(run.processes()):
            if time.monotonic() > deadline:
                self._blame("the run", [f"left {', '.join(map(str, survivors))}"])
                return
            run.wait_empty(0.2)

    def _survivors(self, processes: list[Process]) -> list[Process]:
        """A runner may start a warden as it is killed. Until `exec` ends, that lacks its name."""
        nameless = [p for p in processes if not (p.command or p.zombie)]
        forks = ours.workers(processes) if self._done.did("kill-all") else []
        return [*ours.helpers(processes), *nameless, *forks]

    def _check_own_teardown(self, run: Run, outcome: Outcome) -> bool:
        """Returns whether the report has something unconfirmed."""
        starter, done = self._starter, self._done
        remains = find_remains(starter, leaked(run, outcome, self._patience), done)
        report = self._report()
        if report:
            self.result.checks.append("report")
            self._doubts += report["unconfirmed"]
            self._blame("the report", report_truth.untruths(report, run.stderr, remains, done))
        elif starter.plugin and starter.marks("ready"):
            self._blame("the run", ["left no report"])
        if has_doubts := bool(report and report["unconfirmed"]):
            self.result.checks.append("unconfirmed")
            remains.at_rest, remains.not_torn_down = [], []  # They wait for the proof of the rest.
            if done.did("hung-engine"):
                remains.in_engine = []
            if done.did("hung-store"):
                remains.processes = []
        self._blame_remains("the run", remains)
        return has_doubts

    def _check_reap(self, run: Run) -> None:
        """With every fault lifted, `reap` must finish the job and say so."""
        self.result.checks.append("reap")
        reap = self._starter.reap()
        reaped = reap.wait()
        # What waited for a hung store has its KILL already, but takes a moment to die of it.
        left = run.wait_empty(self._patience) if self._done.did("hung-store") else run.processes()
        alive = [process for process in left if not process.zombie]
        remains = find_remains(self._starter, [*alive, *reaped.left], self._done)
        try:
            doubts = json.loads(reaped.stdout)["unconfirmed"]
        except (ValueError, KeyError):
            self._blame("reap", [f"ended with {describe_status(reaped.status)} and no report"])
        else:
            self._doubts += doubts
            doubts = [d for d in doubts if not report_truth.is_cut_off_teardown(d, self._done)]
            self._blame("reap", report_truth.false_verdicts(doubts, remains, provable=True))
        if self._done.did("full-registry") and (report := self._report()) and report["unconfirmed"]:
            # The run could not remove its scratch, nor record it for `reap`. It must have named it.
            trial = self._starter.trial.directory
            named = tuple(f"the file {os.path.relpath(path, trial)}/" for path in report["kept"])
            remains.at_rest = [
                thing
                for thing in remains.at_rest
                if not (thing.startswith(named) and thing.endswith(SCRATCH_FILE))
            ]
        self._blame_remains("reap", remains)

    def _blame_remains(self, who: str, remains: Remains) -> None:
        # The files of a run that has neither a warden nor a registry are known to nobody.
        is_unrecorded = self._done.did("full-registry") and self._done.did("kill-warden")
        left = remains.running + ([] if is_unrecorded else remains.at_rest)
        if not any(report_truth.is_cut_off_teardown(doubt, self._done) for doubt in self._doubts):
            left += remains.not_torn_down
        if left:
            self._blame(who, [f"left {', '.join(left)}"])
        self.result.violations += remains.harm

    def _check_finished_steps(self, outcome: Outcome) -> None:
        plan, starter, report = self._plan, self._starter, self._report()
        finished = starter.marks("done")
        # A container's mark goes with its directory, so there the report's word is taken.
        said = report_truth.succeeded(report) if report else set()
        finished |= {i for i in said if plan.workflow.steps[i].kind == "container"}
        if report:
            causes = {
                "warden-died": self._done.did("kill-warden"),
                "timeout": plan.ending == "timeout",
            }
            late = [cause for cause, came in causes.items() if came and plan.runner == "asyncio"]
            faults = report_truth.false_steps(report, outcome.status, finished, late)
            self._blame("the report", faults)
        # A step whose keeper dies has failed, even if its tool had come to its end.
        may_fail = self._done.did("kill-keeper") or ran_out_of_descriptors(plan, outcome.stderr)
        # With neither a warden nor a record, nobody moves a failed job's outputs out of Toil's way.
        is_unrecorded = self._done.did("full-registry") and self._done.did("kill-warden")
        if may_fail or (is_unrecorded and plan.runner == "toil"):
            finished &= said
        if (may_fail or plan.workflow.fails) and plan.runs_side_by_side and not plan.cached:
            return
        if finished:
            self.result.checks.append("finished outputs")
            self._blame("the run", outputs.lost_outputs(starter, finished))

    def _report(self) -> report_truth.Report | None:
        path = self._starter.report
        return json.loads(path.read_text()) if path.exists() else None

    def _compare_with_stock(self, outcome: Outcome) -> None:
        self.result.checks.append("stock")
        with Trial() as trial:
            plan = dataclasses.replace(self._plan, faults=())
            stock = Starter(plan, trial, self._stage, plugin=False, env={})
            theirs = outputs.answer(stock, stock.first().wait())
        self._blame("the run", outputs.differences(outputs.answer(self._starter, outcome), theirs))

    def _rerun(self, first: Outcome) -> None:
        starter, toil = self._starter, self._plan.runner == "toil"
        if toil and first.status == 0:
            return
        if toil and not starter.marks("ready"):
            # Toil cannot restart from a store that it had not finished creating.
            shutil.rmtree(starter.job_store, ignore_errors=True)
        self.result.checks.append("rerun")
        run = starter.again(*["--restart"] * starter.job_store.exists())
        outcome = run.wait()
        self._blame_remains("the rerun", find_remains(starter, outcome.left, None))
        if outcome.status == 0:
            self._blame("the rerun", outputs.wrong_outputs(starter, outcome))
        else:
            self._blame("the rerun", [f"ended with {describe_status(outcome.status)}"])
