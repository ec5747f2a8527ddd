"""Run a plan's workflow to its end, and record its exit status, output object and files."""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..harness import Trial
from ..harness.run import PATIENCE, new_interpreter
from ..runner import Runner
from ..warm import WarmServer
from .comparison import RUNNERS, Comparison, Observations, compare
from .plan import Plan

_OTHER_FILE_SYSTEM = "/dev/shm"
_SETTINGS = {"CWL_CLEANUP_GRACE": "2", "CWL_CLEANUP_LINGER": "0.2"}


def describe(path: Path) -> str:
    if not path.exists():
        return "a broken link" if path.is_symlink() else "missing"
    mode = ("a link to " if path.is_symlink() else "") + stat.filemode(path.stat().st_mode)
    if not path.is_file():
        return mode
    data = path.read_bytes()
    return f"{mode}, {len(data)} bytes, {hashlib.sha256(data).hexdigest()[:16]}"


def _flatten(key: str, value: object, outdir: Path) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            if name in ("path", "location", "dirname"):
                # Outside --outdir the directories' names are random.
                _, inside, rest = inner.partition(str(outdir))
                yield f"{key}.{name}", f"(outdir){rest}" if inside else "(elsewhere)"
            elif name == "listing":  # Its order is the file system's.
                for entry in inner:
                    yield from _flatten(f"{key}/{entry['basename']}", entry, outdir)
            else:
                yield from _flatten(f"{key}.{name}", inner, outdir)
        if "path" in value:
            yield f"{key}.on_disk", describe(Path(value["path"]))
    elif isinstance(value, list) and value:
        for index, inner in enumerate(value):
            yield from _flatten(f"{key}[{index}]", inner, outdir)
    else:
        yield key, json.dumps(value)  # As text, or 1 would equal 1.0 and true.


def record(status: int | None, stdout: str, outdir: Path) -> Observations:
    """All that one run gave its user."""
    seen: Observations = {"exit_status": status, "outdir": describe(outdir)}
    try:
        seen.update(_flatten("output", json.loads(stdout), outdir))
    except json.JSONDecodeError:
        seen["stdout"] = stdout
    for path in outdir.rglob("*"):
        seen[f"outdir/{path.relative_to(outdir)}"] = describe(path)
    return seen


def _outdir(plan: Plan, trial: Trial) -> Path:
    if not plan.other_file_system:
        return trial.directory / "out"
    if os.stat(_OTHER_FILE_SYSTEM).st_dev == trial.tmp.stat().st_dev:
        raise OSError(f"TMPDIR must not be on the same file system as {_OTHER_FILE_SYSTEM}")
    parent = tempfile.mkdtemp(prefix="trial-", dir=_OTHER_FILE_SYSTEM)
    trial.defer(partial(shutil.rmtree, parent, ignore_errors=True))
    return Path(parent, "out")


def _observe(
    plan: Plan, server: WarmServer, patience: float, trial: Trial, plugin: bool
) -> Observations:
    workflow = trial.write("workflow.cwl", json.dumps(plan.document(), indent=1))
    text = trial.write("input.txt", f"seed {plan.seed}\n")
    outdir = _outdir(plan, trial)
    toil = plan.runner == "toil"
    # A forked cwltool has taken its default prefixes from the server's TMPDIR, not the trial's.
    prefixes = [f"--tmpdir-prefix={trial.tmp}/"]
    if not plan.cached:
        prefixes.append(f"--tmp-outdir-prefix={trial.tmp}/")
    runner = Runner(
        RUNNERS[plan.runner] + (() if toil else ("--disable-js-validation", *prefixes)),
        {"CWL_CLEANUP": "1" if plugin else ""},
        new_interpreter if toil else server.launcher,
    )
    inputs = {"text": {"class": "File", "path": text}}
    argv = runner.argv(trial, workflow, inputs, flags=[*plan.flags, f"--outdir={outdir}"])
    seen: Observations = {}
    for run in ["first", "second"][: 1 + plan.twice]:
        outcome = runner.start(trial, argv, _SETTINGS).wait(patience)
        recorded = {**record(outcome.status, outcome.stdout, outdir), "input": describe(text)}
        if run == "second" and "--no-compute-checksum" in plan.flags:
            # A cache hit has a checksum even so, and a step whose leftover was cut off is no hit.
            recorded = {k: v for k, v in recorded.items() if not k.endswith(".checksum")}
        seen.update((f"{run}.{key}", value) for key, value in recorded.items())
    return seen


def compare_results(
    plan: Plan, server: WarmServer, patience: float = PATIENCE, keep: bool = False
) -> Comparison:
    comparison = compare(partial(_observe, plan, server, patience), keep)
    # If both sides refused the command line or the document, they would agree and show nothing.
    if (status := comparison.stock["first.exit_status"]) != int(plan.fails):
        comparison.faults.append(f"stock's exit status is {status}, against the plan")
    return comparison
