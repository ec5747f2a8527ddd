"""Each check of a chaos trial fails when the protection that it watches is switched off."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from own_shared_memory import with_own_shared_memory

import cwl_cleanup
from conformance.chaos import Plan, Stage, run_plan
from conformance.chaos.faults import Fault
from conformance.chaos.holdings import Holding
from conformance.chaos.plan import Moment
from conformance.chaos.witnesses import Witness
from conformance.chaos.workflow import ENDLESS, Step, Workflow
from conformance.endings import KILL, TERM
from conformance.engines import Engine


def plan_of(*steps: Step) -> Plan:
    """TERM once the last of these steps is running."""
    return Plan(0, "cwltool", Workflow(steps, chained=True), TERM, Moment("ready", len(steps), 0))


CANCELLED = plan_of(Step("tool", 0), Step("tool", ENDLESS))
KILLED = dataclasses.replace(CANCELLED, ending=KILL)
ALL_KILLED = dataclasses.replace(KILLED, ending="none", faults=(Fault("kill-all", before=False),))
STOPPED = dataclasses.replace(CANCELLED, faults=(Fault("stop-all"),))
WITNESSED = plan_of(Step("tool", ENDLESS, witnesses=(Witness("setsid {} &", has_child=True),)))
FINISHING = dataclasses.replace(plan_of(Step("tool", 0)), ending="none")
FAILING = dataclasses.replace(
    plan_of(Step("tool", 0), Step("tool", 0, fails=True)), ending="none", against_stock=True
)

NO_CONT = """
import os, signal
def _without_cont(send):
    return lambda to, number, *rest: None if number == signal.SIGCONT else send(to, number, *rest)
os.kill, os.killpg = _without_cont(os.kill), _without_cont(os.killpg)
signal.pidfd_send_signal = _without_cont(signal.pidfd_send_signal)
"""
TERM_BEFORE_KILL = """
import time
_terminate = Processes.terminate
async def _notify_again(self, deadline):
    for process in self.living:
        system.send_signal(process, "SIGTERM")
    time.sleep(2)
    await _terminate(self, deadline)
Processes.terminate = _notify_again
"""
NO_DELIVERY = """
def patch(module, _patch=patch):
    _patch(module)
    import cwltool.executors
    cwltool.executors.relocateOutputs = lambda outputs, *_, **__: outputs
"""


def altered_report(change: str) -> dict[str, str]:
    wrapper = f"""
_assemble = assemble
def assemble(*args, **kwargs):
    report = _assemble(*args, **kwargs)
    {change}
    return report
"""
    return {"core/report.py": wrapper}


NEVER_GONE = {"core/verdict.py": "def is_gone(outcome): return False"}

# A plan, the text to add to the end of some of the product's files, and what the judge must say.
SABOTAGE = {
    "tools start outside the keepers": (
        KILLED,
        {"runners/protection.py": "def install(*_): pass"},
        ["the report has nothing unconfirmed, although it left"],
    ),
    "no proof counts": (CANCELLED, NEVER_GONE, ["the report is needlessly unconfirmed"]),
    "the log ignores the verdict": (
        CANCELLED,
        {**NEVER_GONE, "core/report.py": "Report.__str__ = lambda _: 'nothing is left running'"},
        ["although the log says that nothing is left"],
    ),
    "the report is made up": (
        CANCELLED,
        altered_report(
            "report['kept'].append('/nowhere'); "
            "[row.update(state='succeeded') for row in report['steps']]"
        ),
        ["says that it kept /nowhere", "says that step1 succeeded"],
    ),
    "the cause is made up": (
        FINISHING,
        altered_report("report['cause']['kind'] = 'timeout'"),
        ["gives the cause timeout for a run that succeeded"],
    ),
    "reap sees no dead run": (
        ALL_KILLED,
        {"teardown/recover.py": "def orphans(registry): return []"},
        ["reap has nothing unconfirmed, although it left", "reap left"],
    ),
    "a second signal comes before the KILL": (
        WITNESSED,
        {"resources/processes/tree.py": TERM_BEFORE_KILL},
        ["sent a process of step0 the signals 15-from-"],
    ),
    "nothing is continued": (STOPPED, {"__init__.py": NO_CONT}, ["did not exit in time"]),
    "the exit status is lost": (
        FAILING,
        {"activation.py": "def _noting_status(run, main): main(); return 0"},
        ["ended with exit 0, and stock with exit 1"],
    ),
    "outputs are not delivered": (
        FAILING,
        {"runners/cwltool/signals.py": NO_DELIVERY},
        ["the run printed", "the run made the files {}"],
    ),
}


@pytest.fixture(scope="module")
def stage(testbed: Callable[[str], Engine]) -> Iterator[Stage]:
    with Stage(testbed) as stage:
        yield stage


@pytest.mark.parametrize(
    "plan", [CANCELLED, KILLED, ALL_KILLED, STOPPED, WITNESSED, FINISHING, FAILING]
)
def test_these_plans_pass_with_the_product_as_it_is(plan: Plan, stage: Stage) -> None:
    result = run_plan(plan, stage, patience=45)
    assert not result.violations, f"logs: {result.logs}"
    assert result.struck == [fault.kind for fault in plan.faults]


@pytest.mark.parametrize("name", SABOTAGE)
def test_a_sabotaged_product_is_caught(name: str, stage: Stage, tmp_path: Path) -> None:
    plan, additions, complaints = SABOTAGE[name]
    copy = shutil.copytree(Path(cwl_cleanup.__file__).parent, tmp_path / "cwl_cleanup")
    for file, text in additions.items():
        (copy / file).write_text(f"{(copy / file).read_text()}\n{text}\n")
    # These two never end by themselves, so the whole of the patience is spent.
    patience = 2 if plan in (KILLED, STOPPED) else 45
    cold = dataclasses.replace(plan, launch="variable")
    found = run_plan(cold, stage, patience=patience, env={"PYTHONPATH": str(tmp_path)}).violations
    for complaint in complaints:
        assert complaint in "; ".join(found)


def test_a_finished_output_that_is_not_kept_is_missed(stage: Stage) -> None:
    result = run_plan(CANCELLED, stage, patience=45, env={"CWL_CLEANUP_KEEP_OUTPUTS": "0"})
    assert result.violations == ["the run lost the output of step0, which had finished"]


def test_a_kill_before_its_time_is_seen(stage: Stage, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("conformance.chaos.experiment.GRACE", 30)  # The product's stays short.
    found = run_plan(WITNESSED, stage, patience=45, env={"CWL_CLEANUP_NAME": "hasty"}).violations
    assert len(found) == 2
    assert all(text.startswith("the run killed a process of step0") for text in found)


def test_a_report_that_is_not_written_is_missed(stage: Stage, tmp_path: Path) -> None:
    elsewhere = {"CWL_CLEANUP_REPORT": str(tmp_path / "report.json")}
    result = run_plan(CANCELLED, stage, patience=45, env=elsewhere)
    assert result.violations == ["the run left no report"]


def test_a_teardown_command_that_runs_twice_is_seen(stage: Stage) -> None:
    step = Step("tool", ENDLESS, ("echo ran >> ../../teardown.0",), ("teardown",))
    result = run_plan(plan_of(step), stage, patience=45, env={"CWL_CLEANUP_NAME": "twice"})
    assert result.violations == ["the teardown command of step0 ran 2 times"]


@pytest.mark.parametrize(
    ("holding", "leftovers"),
    [
        ("secret", ["secret.txt", "scratch.txt"]),
        ("teardown", ["teardown command of step0 not run"]),
        ("docker-run", ["container ", "volume "]),
        ("docker-exec", ["`docker exec`"]),
    ],
)
def test_what_a_tool_holds_is_left_by_stock_and_not_by_the_plugin(
    holding: Holding, leftovers: list[str], stage: Stage
) -> None:
    compare_with_stock(holding, leftovers, stage)


def test_shared_memory_is_left_by_stock_and_not_by_the_plugin(
    testbed: Callable[[str], Engine],
) -> None:
    def check() -> None:
        with Stage(testbed) as stage:
            compare_with_stock("shared-memory", ["System V segment"], stage)

    with_own_shared_memory(check)


def compare_with_stock(holding: Holding, leftovers: list[str], stage: Stage) -> None:
    plan = dataclasses.replace(plan_of(Step("tool", ENDLESS, (), (holding,))), ending=KILL)
    found = "; ".join(run_plan(plan, stage, plugin=False, patience=0.1).violations)
    for leftover in leftovers:
        assert leftover in found
    result = run_plan(plan, stage, patience=45)
    assert not result.violations, f"logs: {result.logs}"
