"""The commands that read the registry, on a busy machine with no container engine."""

import json
import sysconfig
import time
from collections.abc import Iterator
from functools import partial

from conformance.harness import Trial
from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row, Target, linear
from ..runs import new_trial, start_sleepers, succeed, time_command

_NAME = "busy-run"
_COMMANDS = ("ps", "reap")


def _fill_history(trial: Trial, count: int) -> None:
    """One real report, and copies of it under new ids."""
    succeed(trial.start(["cwl-cleanup", "run", "true"]))
    (real,) = (trial.registry / "history").iterdir()
    text = real.read_text()
    run_id = json.loads(text)["run"]["id"]
    for number in range(1, count):
        new_id = f"{number:0{len(run_id)}x}"
        real.with_name(real.name.replace(run_id, new_id)).write_text(text.replace(run_id, new_id))


def _command(trial: Trial, command: str, steps: int) -> float:
    # No engine is on this PATH: `reap` would go through the containers of the user's own.
    scripts = sysconfig.get_path("scripts")
    argv = [f"{scripts}/cwl-cleanup", command]
    took, outcome = time_command(trial, argv, {"PATH": str(trial.mkdir("empty"))})
    if command == "ps" and (_NAME not in outcome.stdout or outcome.stdout.count("sleep") < steps):
        raise Failed(f"ps did not show all {steps} steps:\n{outcome.stdout[:2000]}")
    return took


def _measure(bench: Bench, steps: int, past: int) -> list[list[float]]:
    with new_trial() as trial:
        runner = Runner(("cwl-cleanup", "run", f"--name={_NAME}", "cwltool"))
        run = start_sleepers(trial, runner, steps)
        run.wait_until(lambda: len(run.processes("sleep")) == steps, "every tool asleep")
        _fill_history(trial, past)
        samples = bench.alternate(*((partial(_command, trial, c, steps), 3) for c in _COMMANDS))
        if sum(not tool.zombie for tool in run.processes("sleep")) != steps:
            raise Failed("a live step was ended")
        return samples


def ps_and_reap(bench: Bench) -> Iterator[Row]:
    steps, past = bench.size((50, 1000), (2, 20))
    label = "`cwl-cleanup {}`, {:,} live steps and {:,} past runs".format
    small = _measure(bench, steps, past)
    for command, samples in zip(_COMMANDS, small, strict=True):
        yield Row(label(command, steps, past), samples, Target("under", 0.5))
    large = _measure(bench, 10 * steps, 10 * past)
    for command, before, samples in zip(_COMMANDS, small, large, strict=True):
        target = linear(before, 10, f"{steps} steps")
        yield Row(label(command, 10 * steps, 10 * past), samples, target)


def _log(trial: Trial, past: int) -> float:
    took, outcome = time_command(trial, ["cwl-cleanup", "log"])
    if outcome.stdout.count("succeeded") != past:
        raise Failed(f"log did not show all {past} runs:\n{outcome.stdout[:2000]}")
    return took


def log(bench: Bench) -> Iterator[Row]:
    past = bench.size(10_000, 20)
    with new_trial() as trial:
        _fill_history(trial, past)
        (samples,) = bench.alternate((partial(_log, trial, past), 5))
    yield Row(f"`cwl-cleanup log`, {past:,} past runs", samples, Target("under", 1))


def _keep_directories(trial: Trial, count: int) -> None:
    """One real report, made to say that its run kept that many directories of one file each."""
    succeed(trial.start(["cwl-cleanup", "run", "true"]))
    (file,) = (trial.registry / "history").iterdir()
    report = json.loads(file.read_text())
    for number in range(count):
        (path := trial.tmp / f"kept-{number}").mkdir()
        (path / "out.txt").write_text("a result")
        proof = {"inode": path.stat().st_ino, "unchanged_since": time.time()}
        entry = {"path": str(path), "step": f"step_{number}", "host": None, "finished": True}
        report["kept_outputs"].append({**entry, "bytes": None, "in_cache": False, "proof": proof})
        report["kept"].append(str(path))
    file.write_text(json.dumps(report))


def _prune(count: int) -> float:
    with new_trial() as trial:
        _keep_directories(trial, count)
        took, outcome = time_command(trial, ["cwl-cleanup", "prune", "--yes"])
        if any(trial.tmp.glob("kept-*")):
            raise Failed(f"prune left directories:\n{outcome.stdout[-2000:]}")
        return took


def prune(bench: Bench) -> Iterator[Row]:
    count = bench.size(5000, 20)
    (samples,) = bench.alternate((partial(_prune, count), 3))
    yield Row(f"`cwl-cleanup prune --yes`, {count:,} directories", samples, Target("under", 5))
