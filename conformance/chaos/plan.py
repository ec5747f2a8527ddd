"""Everything about a trial on this machine that its seed decides."""

import dataclasses
import random
from dataclasses import dataclass
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM
from typing import Literal

from ..endings import Ending
from .faults import HANGS, KILLS, MOUNTS, STOPS, Fault, FaultKind, draw_faults, soon
from .holdings import DETACHED, OWN_CLIENTS, Holding
from .trees import background_trees, draw_witnesses
from .workflow import ENDLESS, Kind, Step, Workflow

TRIAL_KINDS = ("cwltool", "toil", "container", "cluster")
COLD_SHARE = 0.01
"""Cold starts are rare only because they are dear."""

_RUNNERS = {"cwltool": 40, "parallel": 45, "asyncio": 15}
_SIGNALS = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGKILL]
_TRAPS = [":", "trap 'exit 0' TERM INT HUP", "trap 'exit 0' TERM INT HUP", "trap '' TERM INT HUP"]

Launch = Literal["warm", "command", "variable"]
AnyEnding = Ending | Literal["timeout", "none"]


@dataclass(frozen=True)
class Moment:
    """`delay` seconds after the `count`th mark of a kind; a count of 0 is the launch."""

    mark: Literal["ready", "done"]
    count: int
    delay: float


@dataclass(frozen=True)
class Plan:
    seed: int
    runner: str
    workflow: Workflow
    ending: AnyEnding
    moment: Moment
    launch: Launch = "warm"
    faults: tuple[Fault, ...] = ()
    second: Ending = Ending(SIGTERM)  # noqa: RUF009
    """What the fault `second-signal` sends."""
    cached: bool = False
    rerun: bool = False
    """Whether to run it again afterwards, from the cache or the job store."""
    against_stock: bool = False
    """Whether stock runs it too. Otherwise an uncancelled run is held to the known result."""
    load: bool = False
    max_files: int | None = None
    validate_js: bool = False

    def has(self, *kinds: FaultKind) -> bool:
        return any(fault.kind in kinds for fault in self.faults)

    @property
    def is_parallel(self) -> bool:
        """Whether cwltool gets `--parallel`, as it does in half of the asyncio trials."""
        return self.runner == "parallel" or (self.runner == "asyncio" and self.seed % 4 < 2)

    @property
    def runs_side_by_side(self) -> bool:
        """If so, and a step fails, stock cwltool drops the outputs of those that finish later."""
        return self.is_parallel and not self.workflow.chained and len(self.workflow.steps) > 1

    @property
    def needs_root(self) -> bool:
        return self.has(*MOUNTS)


def kind_of(seed: int) -> str:
    """Of any 100 seeds in a row, 1 is on a cluster, 10 are under Toil and 5 have a container."""
    if seed % 100 == 99:
        return "cluster"
    return "toil" if seed % 10 == 3 else "container" if seed % 20 == 7 else "cwltool"


def make_plan(seed: int) -> Plan:
    rng, kind = random.Random(seed), kind_of(seed)
    toil = kind == "toil"
    [runner] = ["toil"] if toil else rng.choices(list(_RUNNERS), list(_RUNNERS.values()))
    launch: Launch = "warm"
    if runner != "asyncio" and rng.random() < COLD_SHARE:
        launch = rng.choice(["command", "variable"])
    endings: list[AnyEnding] = [_signal(rng), "timeout", "none"]
    [ending] = rng.choices(endings, [72, 8, 20])
    in_docker = kind == "container" or (toil and rng.random() < 0.03)
    if in_docker and isinstance(ending, Ending) and rng.random() < 0.35:
        workflow, moment = _with_own_client(rng), Moment("ready", 1, soon(rng, 0.4))
    else:
        workflow = _workflow(rng, toil, in_docker, can_be_endless=ending != "none")
        start_up = {"warm": (0.3, 1.5)}.get(launch, (1.5, 5))[toil]
        moment = _moment(rng, workflow, ending, start_up)
    plan = Plan(seed, runner, workflow, ending, moment, launch, second=_signal(rng))
    [count] = rng.choices([0, 1, 2], [60, 20, 20] if ending == "none" else [30, 25, 45])
    plan = dataclasses.replace(plan, faults=draw_faults(rng, _possible_faults(plan), count))
    cached, is_left_alone = (
        not toil and rng.random() < 0.5,
        ending == "none" and not plan.has(*KILLS),
    )
    can_rerun = (cached or toil) and not workflow.fails and not is_left_alone
    is_racy = workflow.fails and plan.runs_side_by_side
    is_limited = ending != "none" and not plan.has(*HANGS) and rng.random() < 0.1
    return dataclasses.replace(
        plan,
        workflow=_with_witnesses(workflow, random.Random(f"witnesses {seed}")),
        cached=cached,
        rerun=can_rerun and rng.random() < (0.15 if toil else 0.2),
        against_stock=is_left_alone and not is_racy and (workflow.fails or rng.random() < 0.2),
        load=rng.random() < 0.005,
        max_files=_max_files(rng, plan) if is_limited else None,
        validate_js=rng.random() < 0.05,
    )


def _with_witnesses(workflow: Workflow, rng: random.Random) -> Workflow:
    """They need Python, which the containers' image lacks."""
    steps = (
        dataclasses.replace(step, witnesses=draw_witnesses(rng)) if step.kind == "tool" else step
        for step in workflow.steps
    )
    return dataclasses.replace(workflow, steps=tuple(steps))


def _signal(rng: random.Random) -> Ending:
    return Ending(rng.choice(_SIGNALS), group=rng.random() < 0.5)


def _possible_faults(plan: Plan) -> list[FaultKind]:
    possible: list[FaultKind] = [*KILLS, *STOPS, "full-registry"]
    if isinstance(plan.ending, Ending):
        possible.append("second-signal")
        # With the engine hung, nothing shows that there is detached work, and it is only named.
        if plan.workflow.needs_docker and not any(map(plan.workflow.holding, DETACHED)):
            possible.append("hung-engine")
        if plan.runner == "toil":
            possible.append("hung-store")
    return possible


def _workflow(rng: random.Random, toil: bool, in_docker: bool, can_be_endless: bool) -> Workflow:
    kinds: list[Kind] = ["container" if in_docker else "tool"]
    for _ in range(rng.randint(0, 1 if toil else 2)):
        kinds.append("expression" if rng.random() < 0.1 else "tool")
    rng.shuffle(kinds)
    steps = []
    for kind in kinds:
        # An endless step must be able to tell that it is being rerun, and something must end it.
        can_tell = kind == "tool" or (kind == "expression" and not toil)
        hold = rng.uniform(0.2, 0.5) if kind == "container" else soon(rng, 0.3)
        if can_tell and can_be_endless and rng.random() < 0.4:
            hold = ENDLESS
        if kind == "expression":  # It holds a core for as long as it runs.
            steps.append(Step(kind, hold if hold == ENDLESS else hold / 3))
            continue
        antics = (*background_trees(rng), rng.choice(_TRAPS))
        fails = hold != ENDLESS and rng.random() < (0.04 if can_be_endless else 0.15)
        holdings = _holdings(rng, toil, hold == ENDLESS) if kind == "tool" else ()
        steps.append(Step(kind, hold, antics, holdings, fails))
    return Workflow(tuple(steps), chained=rng.random() < 0.5)


def _holdings(rng: random.Random, toil: bool, endless: bool) -> tuple[Holding, ...]:
    # A step that finishes may keep its shared memory, and Toil does not read the Secrets hint.
    shares: dict[Holding, float] = {
        "teardown": 0.15,
        "secret": 0 if toil else 0.1,
        "shared-memory": 0.15 if endless else 0,
    }
    return tuple(holding for holding, share in shares.items() if rng.random() < share)


def _with_own_client(rng: random.Random) -> Workflow:
    antics = (*background_trees(rng), rng.choice(_TRAPS))
    return Workflow((Step("tool", ENDLESS, antics, (rng.choice(OWN_CLIENTS),)),), chained=True)


def _moment(rng: random.Random, workflow: Workflow, ending: AnyEnding, start_up: float) -> Moment:
    marks = workflow.sure_marks()
    if ending == "timeout":
        return Moment("ready", 0, rng.uniform(0.05, start_up + 0.5))
    if not marks or rng.random() < 0.2:
        return Moment("ready", 0, rng.uniform(0, start_up))
    if not workflow.endless and not workflow.fails and rng.random() < 0.4:
        return Moment("done", marks, soon(rng, 0.2))
    return Moment("ready", rng.randint(1, marks), soon(rng, 0.4))


def _max_files(rng: random.Random, plan: Plan) -> int:
    """Low enough to run out, unless that would stop Toil, node or Docker from starting at all."""
    if plan.runner == "toil" or plan.workflow.has("expression") or plan.workflow.needs_docker:
        return 64
    return rng.randint(14, 40)
