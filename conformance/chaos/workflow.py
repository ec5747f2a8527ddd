"""Tiny workflows whose right result is known: step N's output is "complete N"."""

from dataclasses import dataclass
from typing import Any, Literal

from ..engines.containers import IMAGE
from .holdings import DETACHED, OWN_CLIENTS, SCRATCH_FILE, SECRET_FILE, Holding, Place
from .witnesses import Witness

Kind = Literal["tool", "container", "expression"]

ENDLESS = 1000.0

GATE = "gate"
"""Once this file exists, tools on the host skip their antics. No cache key sees it."""

_NAMESPACES = {
    "cleanup": "https://cwl-cleanup.invalid/hints#",
    "cwltool": "http://commonwl.org/cwltool#",
}
_OUTPUT = {"out": {"type": "File", "outputBinding": {"glob": "out*"}}}


@dataclass(frozen=True)
class Step:
    kind: Kind
    hold: float
    """For how many seconds it runs, the first time."""
    antics: tuple[str, ...] = ()
    """Shell lines: a trap, and trees to start."""
    holdings: tuple[Holding, ...] = ()
    fails: bool = False
    witnesses: tuple[Witness, ...] = ()

    @property
    def endless(self) -> bool:
        return self.hold == ENDLESS

    def process(self, index: int, place: Place) -> dict[str, Any]:
        inputs = {"after": "File?"}
        if self.kind == "expression":
            # An expression cannot see the gate, but it is not cached, so an input can tell it.
            return {
                "class": "ExpressionTool",
                "requirements": {"InlineJavascriptRequirement": {}},
                "inputs": {**inputs, "again": "boolean"},
                "outputs": {"out": "File"},
                "expression": self._expression(index),
            }
        small = {"coresMin": 0.1, "ramMin": 64, "tmpdirMin": 1, "outdirMin": 1}
        requirements: dict[str, Any] = {"ResourceRequirement": small}
        hints = {}
        if self.kind == "container":
            requirements["DockerRequirement"] = {"dockerPull": IMAGE}
        if "secret" in self.holdings:
            inputs["password"] = "string"
            entry = {"entryname": SECRET_FILE, "entry": "password: $(inputs.password)"}
            requirements["InitialWorkDirRequirement"] = {"listing": [entry]}
        if set(DETACHED) & set(self.holdings):
            variables = dict(each.split("=", 1) for each in place.docker_variables)
            requirements["EnvVarRequirement"] = {"envDef": variables}
        if "teardown" in self.holdings:
            note = f"echo ran >> '{place.directory}/teardown.{index}'"
            hints["cleanup:Cleanup"] = {"teardown": ["sh", "-c", note]}
        return {
            "class": "CommandLineTool",
            "requirements": requirements,
            "hints": hints,
            "inputs": inputs,
            "outputs": _OUTPUT,
            "baseCommand": ["sh", "-c", self._script(index, place)],
        }

    def _expression(self, index: int) -> str:
        return (
            f"${{ var end = Date.now() + (inputs.again ? 0 : {self.hold * 1000:.0f});"
            " while (Date.now() < end) {}"
            f" return {{out: {{class: 'File', basename: 'out{index}',"
            f" contents: 'complete {index}'}}}}; }}"
        )

    def _script(self, index: int, place: Place) -> str:
        directory = place.directory
        marks = directory if self.kind == "tool" else "."
        finish = [f"printf 'complete {index}' > out{index}", f": > '{marks}/done.{index}'"]
        return "\n".join(
            [
                f"printf partial > out{index}",
                f': > "$TMPDIR/{SCRATCH_FILE}"',
                f"if [ ! -e '{directory / GATE}' ]; then",
                *(line for holding in self.holdings for line in place.script(holding, index)),
                *(witness.script(directory, index) for witness in self.witnesses),
                *self.antics,
                f"sleep {self.hold:.3f} & nap=$!",
                f": > '{marks}/ready.{index}'",
                "wait $nap",
                "fi",
                *(["exit 3"] if self.fails else finish),
            ]
        )


@dataclass(frozen=True)
class Workflow:
    steps: tuple[Step, ...]
    chained: bool
    """Each step waits for the one before; otherwise all are independent."""

    @property
    def endless(self) -> bool:
        return any(step.endless for step in self.steps)

    @property
    def fails(self) -> bool:
        return any(step.fails for step in self.steps)

    @property
    def needs_docker(self) -> bool:
        return self.has("container") or any(map(self.holding, OWN_CLIENTS))

    def holding(self, holding: Holding) -> list[int]:
        """The numbers of the steps that have it."""
        return [index for index, step in enumerate(self.steps) if holding in step.holdings]

    def has(self, kind: Kind) -> bool:
        return any(step.kind == kind for step in self.steps)

    def sure_marks(self) -> int:
        """How many tools are bound to start, in whatever order the runner takes the steps."""
        order = list(self.steps)
        if not self.chained:
            order.sort(key=lambda step: (not step.endless, step.kind != "expression"))
        count = 0
        for step in order:
            count += step.kind != "expression"
            if step.endless or (step.fails and self.chained):
                break
        return count

    def expected(self) -> dict[str, str]:
        return {f"out{index}": f"complete {index}" for index in range(len(self.steps))}

    def document(self, place: Place) -> dict[str, Any]:
        steps = {}
        for index, step in enumerate(self.steps):
            sources = {"again": "again"} if step.kind == "expression" else {}
            if "secret" in step.holdings:
                sources["password"] = "password"
            if self.chained and index:
                sources["after"] = f"step{index - 1}/out"
            process = step.process(index, place)
            steps[f"step{index}"] = {"in": sources, "out": ["out"], "run": process}
        secrets = {"cwltool:Secrets": {"secrets": ["password"]}} if self.holding("secret") else {}
        return {
            "cwlVersion": "v1.2",
            "class": "Workflow",
            "$namespaces": _NAMESPACES,
            "hints": secrets,
            "inputs": {"again": "boolean", "password": "string"},
            "outputs": {
                f"out{index}": {"type": "File", "outputSource": f"step{index}/out"}
                for index in range(len(self.steps))
            },
            "steps": steps,
        }
