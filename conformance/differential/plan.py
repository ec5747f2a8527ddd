"""A seed's workflow, and the options that it runs with."""

import random
from dataclasses import dataclass

from .steps import FAILING, KINDS, SUCCEEDING, Document

_RUNNER_WEIGHTS = {"cwltool": 50, "parallel": 40, "toil": 10}
_CACHE = "--cachedir=cache"
_CWLTOOL_FLAGS = (
    *("--on-error=continue", "--leave-tmpdir", "--no-compute-checksum"),
    *("--tmpdir-prefix=tmp/own/", "--preserve-entire-environment"),
)
_TOIL_FLAGS = ("--bypass-file-store", "--disableChaining=True", _CACHE)


@dataclass(frozen=True)
class Step:
    kind: str
    after: int | None = None
    """The step whose file it reads, or None for the workflow's input."""
    scatter: int | None = None
    """How many jobs it is scattered into."""


@dataclass(frozen=True)
class Plan:
    seed: int
    runner: str
    steps: tuple[Step, ...]
    flags: tuple[str, ...] = ()
    other_file_system: bool = False
    """Whether --outdir is on another file system than the steps' directories."""
    twice: bool = False
    """Whether it runs again, over its earlier outputs and with its cache."""

    @property
    def fails(self) -> bool:
        return any(step.kind in FAILING for step in self.steps)

    @property
    def cached(self) -> bool:
        return _CACHE in self.flags

    def document(self) -> Document:
        steps: Document = {}
        outputs: Document = {}
        for number, step in enumerate(self.steps):
            name, tool = f"s{number}", KINDS[step.kind]
            assert isinstance(tool["outputs"], dict)
            ports = list(tool["outputs"])
            names = name if step.scatter is None else [f"{name}-{n}" for n in range(step.scatter)]
            previous = "text" if step.after is None else f"s{step.after}/file"
            steps[name] = {
                "run": tool,
                "in": {"previous": previous, "name": {"default": names}},
                "out": ports,
                **({} if step.scatter is None else {"scatter": "name"}),
            }
            # Every third step but the last has only intermediate outputs.
            if number % 3 != 1 or number == len(self.steps) - 1:
                for port in ports:
                    source = f"{name}/{port}"
                    outputs[f"{name}_{port}"] = {"type": ["null", "Any"], "outputSource": source}
        return {
            "cwlVersion": "v1.2",
            "class": "Workflow",
            "requirements": {"ScatterFeatureRequirement": {}},
            "inputs": {"text": "File"},
            "outputs": outputs,
            "steps": steps,
        }


def make_plan(seed: int) -> Plan:
    chance = random.Random(seed)
    [runner] = chance.choices(list(_RUNNER_WEIGHTS), list(_RUNNER_WEIGHTS.values()))
    flags = [
        f for f in (_TOIL_FLAGS if runner == "toil" else _CWLTOOL_FLAGS) if chance.random() < 0.25
    ]
    if runner != "toil":
        flags += chance.choice([[], [], ["--copy-outputs"], ["--leave-outputs"]])
        flags += chance.choice([[], [_CACHE], ["--tmp-outdir-prefix=tmp/out-"]])
    kinds = chance.choices(list(SUCCEEDING), k=chance.randint(2, 3 if runner == "toil" else 6))
    if fails := chance.random() < 0.3:
        kinds[chance.randrange(len(kinds))] = chance.choice(list(FAILING))
    # When a failure stops the workflow, it is chance which of the other branches have run.
    # With --parallel, stock drops the outputs of those that are still running even if it goes on.
    may_branch = not fails or ("--on-error=continue" in flags and runner != "parallel")
    steps: list[Step] = []
    sources: list[int | None] = [None]
    for number, kind in enumerate(kinds):
        after = chance.choice(sources) if may_branch else sources[-1]
        if may_branch and kind in SUCCEEDING and chance.random() < 0.3:
            steps.append(Step(kind, after, scatter=chance.choice([0, 1, 2, 3])))
        else:
            steps.append(Step(kind, after))
            sources.append(number)
    twice = chance.random() < (0.8 if _CACHE in flags else 0.2)
    return Plan(seed, runner, tuple(steps), tuple(flags), chance.random() < 0.3, twice)
