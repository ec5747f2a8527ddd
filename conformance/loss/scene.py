"""What a seed stands for: a workflow, a lived-in `--outdir`, a user at work, and an ending."""

import random
from dataclasses import dataclass, replace
from signal import SIGHUP, SIGINT, SIGTERM
from typing import Literal, TypeVar, get_args

from ..endings import KILL, KILL_GROUP, TERM, Ending
from .aim import Aim, DeliveryStage
from .outdir import Custom, Disk, Earlier, Outdir
from .user import InKept, Work
from .workflow import Output, Step, Workflow

T = TypeVar("T")

Blow = Ending | Literal["cancel", "kill-all"]
"""Stock has no `cancel`, and gets TERM. It has no helpers either, so "kill-all" is a KILL."""
AnyEnding = Blow | Literal["none", "failure", "time limit"]
Rerun = Literal["afterwards", "at once"]

_WITHOUT_BLOW: dict[str, AnyEnding] = {
    "none": "none",
    "failure": "failure",
    "time limit": "time limit",
}
_BLOWS: dict[Blow, float] = {
    TERM: 5,
    Ending(SIGTERM, group=True): 1,
    Ending(SIGINT, group=True): 2,
    Ending(SIGHUP): 1,
    KILL: 3,
    KILL_GROUP: 1,
    "cancel": 2,
    "kill-all": 3,
}


@dataclass(frozen=True)
class Scene:
    seed: int
    workflow: Workflow
    ending: AnyEnding = "none"
    aim: Aim | None = None
    """Without one, a blow comes while the held step waits."""
    outdir: Outdir = Outdir()  # noqa: RUF009
    work: Work = Work()  # noqa: RUF009
    runner: Literal["cwltool", "parallel", "toil"] = "cwltool"
    launch: Literal["warm", "command"] = "warm"
    ordinary_user: bool = False
    cached: bool = False
    rerun: Rerun | None = None
    """A run that comes at once finds the killed one's tool still saving. A third follows it."""

    @property
    def blow(self) -> Blow | None:
        return self.ending if self.ending in _BLOWS else None

    @property
    def cuts_held_step(self) -> bool:
        return self.ending != "none" and not self.aim


def make_scene(seed: int) -> Scene:
    """Of any 100 seeds in a row, 4 run Toil, 4 stall a long copy, and 1 starts the real command."""
    draw = random.Random(seed)
    if seed % 25 == 20:
        return _stalled_copy(seed, draw)
    toil = seed % 25 == 7
    plot = _pick(draw, {"none": 20, "failure": 4, "time limit": 8, "step": 30, "delivery": 38})
    ending = _WITHOUT_BLOW.get(plot) or _pick(draw, _BLOWS)
    cached = not toil and draw.random() < 0.45
    is_killed = plot == "step" and ending in (KILL, "kill-all")
    reruns: dict[Rerun | None, float] = {None: 1, "afterwards": 2, "at once": 3 * is_killed}
    rerun = _pick(draw, reruns) if cached else None
    workflow = _workflow(draw, toil, resumed=bool(rerun) and plot != "delivery")
    outdir = _outdir(draw, workflow)
    aim = None
    if plot == "delivery":
        is_copied = toil or cached or outdir.disk not in ("same", "link")
        aim = _aim(draw, is_copied, has_moves=not (toil or cached))
    # When a step fails under `--parallel`, a race in stock decides what it delivers.
    is_parallel = plot not in ("failure", "time limit") and draw.random() < 0.2
    return Scene(
        seed=seed,
        workflow=workflow,
        ending=ending,
        aim=aim,
        outdir=outdir,
        work=_work(draw, workflow, ending, leaves_directory=plot == "step" and not rerun),
        runner="toil" if toil else "parallel" if is_parallel else "cwltool",
        launch="command" if seed % 100 == 50 else "warm",
        ordinary_user=draw.random() < 0.5,
        cached=cached,
        rerun=rerun,
    )


def _stalled_copy(seed: int, draw: random.Random) -> Scene:
    """A cancel in the middle of a directory that has to be copied. Chance seldom brings it."""
    workflow = Workflow((Step((Output("result0a", files=draw.randint(4, 8)),)),))
    disk: Disk = draw.choice(["bind mount", "bind mount", "another"])
    return Scene(
        seed=seed,
        workflow=workflow,
        ending=draw.choice([TERM, Ending(SIGINT, group=True), "cancel"]),
        aim=Aim(draw.choice(["data is written", "copy is stamped"]), draw.randint(2, 3), True),
        outdir=replace(_outdir(draw, workflow), disk=disk),
        ordinary_user=draw.random() < 0.5,
        cached=draw.random() < 0.25,
    )


def _pick(draw: random.Random, weights: dict[T, float]) -> T:
    return draw.choices(list(weights), list(weights.values()))[0]


def _workflow(draw: random.Random, toil: bool, resumed: bool) -> Workflow:
    count = draw.randint(1, 2 if toil else 3)
    held = draw.randrange(count)
    steps = []
    for index in range(count):
        outputs = tuple(_output(draw, f"result{index}{end}") for end in "ab"[: draw.randint(1, 2)])
        share = 0.35 if resumed and index == held else 0.08
        # Toil refuses InplaceUpdateRequirement unless its file store is bypassed.
        steps.append(Step(outputs, in_place=not toil and draw.random() < share))
    return Workflow(tuple(steps), held, writes_early=draw.random() < 0.6)


def _output(draw: random.Random, name: str) -> Output:
    files = draw.choice([0, 0, 0, 2, 3, 6])
    mode = _pick(draw, {None: 6, 0o755: 1, 0o600: 1, 0o444: 1})
    return Output(name, files, draw.choice([100, 5000, 40_000]), mode, has_link=draw.random() < 0.2)


def _outdir(draw: random.Random, workflow: Workflow) -> Outdir:
    disks: dict[Disk, float] = {"same": 4, "link": 1, "another": 2, "bind mount": 1.5, "full": 2}
    customs: dict[Custom, float] = {"plain": 6, "setgid": 1.5, "ACL": 1.5, "sticky": 1}
    kinds = {None: 8, **dict.fromkeys(get_args(Earlier), 1), "plain": 5, "read-only": 1.5}
    drawn = {output.name: _pick(draw, kinds) for output in workflow.outputs}
    earlier = tuple((name, kind) for name, kind in drawn.items() if kind)
    return Outdir(_pick(draw, disks), _pick(draw, customs), earlier, draw.choice([0.2, 0.6, 1.3]))


def _aim(draw: random.Random, is_copied: bool, has_moves: bool) -> Aim:
    stages: dict[DeliveryStage, float] = {
        "name appears": 2,
        "data is written": 2 * is_copied,
        "copy is stamped": is_copied,
        "name goes": 2 * is_copied,
        "output in place": 2,
        "all in place": 1,
        "source goes": 2 * has_moves,
    }
    stage = _pick(draw, stages)
    count = 1 if stage == "all in place" else draw.choice([1, 1, 1, 2, 2, 3, 5])
    return Aim(stage, count, stalls=draw.random() < 0.1 * is_copied)


def _work(
    draw: random.Random, workflow: Workflow, ending: AnyEnding, leaves_directory: bool
) -> Work:
    has_tmux = draw.random() < 0.25
    return Work(
        tmux_step=draw.randint(0, workflow.held) if has_tmux else None,
        tmux_afterwards=has_tmux and ending == "kill-all" and draw.random() < 0.5,
        shared_memory=draw.random() < 0.2,
        follows_log=draw.random() < 0.15,
        in_kept=draw.choice(get_args(InKept)) if leaves_directory and draw.random() < 0.7 else None,
    )
