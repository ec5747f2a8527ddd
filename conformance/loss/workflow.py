"""A chain of steps whose every file has content of its own, so it can be known wherever it lies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

TABLE = "table.txt"
"""The user's input. A step that works in place updates it, or the stub of the step before."""
PROGRESS, CHECKPOINT = "progress.txt", "checkpoint.txt"
UPDATED = ", updated"
"""How the name of a file that was updated in place ends, in the catalogue."""
TIME_LIMIT = 2
_SMALL = 64


def content(name: str, size: int = _SMALL) -> bytes:
    return f"new {name}".ljust(size).encode()


def _write(name: str, size: int = _SMALL) -> str:
    return f"printf '%-{size}s' 'new {name}' >{name}"


@dataclass(frozen=True)
class Output:
    name: str
    files: int = 0
    """With none it is a File, and otherwise a Directory."""
    size: int = 100
    mode: int | None = None
    has_link: bool = False

    @property
    def paths(self) -> list[str]:
        inside = [f"{self.name}/{'sub/' * (i % 2)}part{i}" for i in range(self.files)]
        return inside or [self.name]

    def script(self) -> Iterator[str]:
        if self.files:
            yield f"mkdir -p {self.name}/sub {self.name}/empty"
        yield from (_write(path, self.size) for path in self.paths)
        if self.mode is not None:
            yield f"chmod {self.mode:o} {' '.join(self.paths)}"
        if self.files and self.has_link:
            yield f"ln -s part0 {self.name}/latest"


@dataclass(frozen=True)
class Step:
    outputs: tuple[Output, ...]
    in_place: bool = False


@dataclass(frozen=True)
class Workflow:
    """Each step also writes a stub for the next one, which is no output of the workflow."""

    steps: tuple[Step, ...]
    held: int = 0
    """In the first run this step waits for the judge. On a signal it saves a checkpoint."""
    writes_early: bool = True
    """Whether the held step writes its outputs before it waits."""

    @property
    def outputs(self) -> list[Output]:
        return [output for step in self.steps for output in step.outputs]

    def results(self) -> dict[str, bytes]:
        """What a run that finishes puts into an empty `--outdir`, apart from updated files."""
        files = {path: content(path, out.size) for out in self.outputs for path in out.paths}
        return {**files, PROGRESS: content(PROGRESS)}

    def catalogue(self) -> dict[bytes, str]:
        """The name of everything that a tool can have written whole."""
        known = {data: name for name, data in self.results().items()}
        known[content(CHECKPOINT)] = CHECKPOINT
        for index, step in enumerate(self.steps):
            known[content(_stub(index))] = _stub(index)
            if step.in_place:
                name, data = self.updated(index)
                known[data] = name + UPDATED
                known[data.removesuffix(b"second\n")] = f"{name}, half updated"
        return known

    def updated(self, index: int) -> tuple[str, bytes]:
        """The file that this step updates in place, as one uninterrupted run leaves it."""
        name = _stub(index - 1) if index else TABLE
        return name, content(name) + b"first\nsecond\n"

    def script(self, index: int, preamble: Sequence[str], saves_slowly: bool) -> str:
        """The preamble is for the first run only. It may set `helper` to a background process."""
        step, is_held = self.steps[index], index == self.held
        update = f"echo %s >>{self.updated(index)[0]}" if step.in_place else ": %s"
        writes = [line for output in step.outputs for line in output.script()]
        early, late = (writes, []) if self.writes_early else ([], writes)
        lines = [
            _FUNCTIONS,
            *[_SAVE.format(_write(CHECKPOINT), _SLOWLY * saves_slowly)] * is_held,
            f'echo "$PWD" >"$marks/where{index}"',
            *(["if is_first; then", *preamble, "fi"] if preamble else []),
            update % "first",
            *early,
            *[_write(PROGRESS), "pause held", _LET_FIRST_TOOL_SAVE] * is_held,
            update % "second",
            *late,
            _write(_stub(index)),
            *["pause last"] * (index == len(self.steps) - 1),
        ]
        return "\n".join(lines) + "\n"

    def document(self, scripts: Sequence[Path], time_limit: bool) -> Mapping[str, object]:
        """A single step is run as a bare tool, which the runners deliver by another path."""
        tools = [self._tool(index, script, time_limit) for index, script in enumerate(scripts)]
        if len(tools) == 1:
            return {"cwlVersion": "v1.2", **tools[0]}
        steps, outputs = {}, {}
        for index, tool in enumerate(tools):
            declared = self._declared(index)
            source = f"step{index - 1}/stub{index - 1}" if index else "table"
            steps[f"step{index}"] = {"run": tool, "in": {"table": source}, "out": list(declared)}
            for name, (kind, _) in declared.items():
                if name != f"stub{index}":
                    outputs[name] = {"type": kind, "outputSource": f"step{index}/{name}"}
        return {
            "cwlVersion": "v1.2",
            "class": "Workflow",
            "inputs": {"table": "File"},
            "outputs": outputs,
            "steps": steps,
        }

    def _declared(self, index: int) -> dict[str, tuple[str, str]]:
        """Each output's type and glob. Most are optional, so that a failed step has outputs too."""
        step = self.steps[index]
        declared = {o.name: ("Directory?" if o.files else "File?", o.name) for o in step.outputs}
        for name in [PROGRESS, CHECKPOINT] * (index == self.held):
            declared[PurePosixPath(name).stem] = ("File?", name)
        if step.in_place:
            declared[f"updated{index}"] = ("File", self.updated(index)[0])
        return {**declared, f"stub{index}": ("File?", _stub(index))}

    def _tool(self, index: int, script: Path, time_limit: bool) -> dict[str, object]:
        requirements: dict[str, object] = {}
        if self.steps[index].in_place:
            listing = [{"entry": "$(inputs.table)", "writable": True}]
            requirements["InitialWorkDirRequirement"] = {"listing": listing}
            requirements["InplaceUpdateRequirement"] = {"inplaceUpdate": True}
        if time_limit and index == self.held:
            requirements["ToolTimeLimit"] = {"timelimit": TIME_LIMIT}
        return {
            "class": "CommandLineTool",
            "requirements": requirements,
            "baseCommand": ["bash", str(script)],
            "inputs": {"table": "File?"},
            "outputs": {
                name: {"type": kind, "outputBinding": {"glob": glob}}
                for name, (kind, glob) in self._declared(index).items()
            },
        }


def _stub(index: int) -> str:
    return f"stub{index}.txt"


# Bash misses a signal that comes just before `read` blocks, so the read has a timeout. A read that
# times out can swallow its line, so the pipe only wakes the tool, and a file lets it through.
_FUNCTIONS = """\
marks=${0%/*}
is_first() { [ ! -e "$marks/again" ]; }
pause() {
  is_first || return 0
  : >"$marks/$1"
  until [ -e "$marks/$1.open" ]; do read -t 0.2 <"$marks/$1.gate"; done
  [ ! -e "$marks/fail" ] || exit 1
}
trap '[ -z "$helper" ] || { kill -KILL $helper; wait $helper; } 2>/dev/null' EXIT"""

_SAVE = """\
save() {{
  trap '' TERM INT HUP
  {}
  {}
  exit 1
}}
trap save TERM INT HUP"""

# If the next run gets into this cache entry meanwhile, the late write spoils that run's output.
_SLOWLY = f'read -t 1.5 <"$marks/save.gate"; echo unfinished >"$HOME/{PROGRESS}"'
_LET_FIRST_TOOL_SAVE = 'is_first || echo >"$marks/save.gate"'
