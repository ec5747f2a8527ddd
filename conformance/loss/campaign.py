"""Play a slice of scenes, and write each down in a journal like the chaos run's."""

import subprocess
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from pathlib import Path

from ..chaos import Result, journal
from ..options import pool
from .judge import judge
from .scene import Scene
from .stage import open_stage

_SHOWN = 4


def play_slice(
    scenes: Sequence[Scene], product: Path, jobs: int, seconds: float, patience: float, keep: bool
) -> Iterator[journal.Entry]:
    """No scene starts after `seconds`, and those that have started are played to their end."""
    deadline, commit = time.monotonic() + seconds, _commit(product)

    def play(scene: Scene) -> journal.Entry | None:
        if (began := time.monotonic()) > deadline:
            return None
        try:
            result = judge(scene, stage, patience=patience, keep=keep)
        except Exception:  # A scene that could not be judged has not passed.
            result = Result(violations=[f"breakdown: {traceback.format_exc()}"])
        return new_entry(scene, result, commit, time.monotonic() - began)

    has_toil = any(scene.runner == "toil" for scene in scenes)
    with open_stage(product, toil=has_toil) as stage, pool(jobs) as executor:
        for future in as_completed([executor.submit(play, scene) for scene in scenes]):
            if entry := future.result():
                yield entry


def new_entry(scene: Scene, result: Result, commit: str, seconds: float) -> journal.Entry:
    return journal.Entry(
        seed=scene.seed,
        plan=journal.digest(scene),
        commit=commit,
        kind="ordinary user" if scene.ordinary_user else "root",
        runner=scene.runner,
        launch=scene.launch,
        ending=str(scene.ending),
        features=sorted(features(scene)),
        struck=result.struck,
        checks=result.checks,
        status=result.status,
        seconds=round(seconds, 2),
        violations=result.violations,
        logs=str(result.logs) if result.logs else None,
    )


def features(scene: Scene) -> set[str]:
    work, outdir = scene.work, scene.outdir
    present = {
        "a cache": scene.cached,
        "a step in place": any(step.in_place for step in scene.workflow.steps),
        "an aim": scene.aim,
        "a stalling disk": scene.aim and scene.aim.stalls,
        f"rerun: {scene.rerun}": scene.rerun,
        "user: tmux": work.tmux_step is not None,
        "user: /dev/shm": work.shared_memory,
        "user: tail -f": work.follows_log,
        f"kept: {work.in_kept}": work.in_kept,
        f"disk: {outdir.disk}": True,
        f"outdir: {outdir.custom}": True,
        **{f"earlier: {kind}": True for _, kind in outdir.earlier},
    }
    return {name for name, is_there in present.items() if is_there}


def describe(entry: journal.Entry) -> str:
    what = ", ".join([entry["runner"], entry["kind"], entry["ending"], *entry["struck"]])
    lines = entry["violations"][:_SHOWN] or ["no violation"]
    if more := entry["violations"][_SHOWN:]:
        lines.append(f"and {len(more)} more")
    return "\n  ".join([f"seed {entry['seed']} ({what}):", *lines, f"logs: {entry['logs']}"])


def failed_checks(entries: Iterable[journal.Entry]) -> Counter[str]:
    """In how many scenes each check failed."""
    by_scene = ({text.partition(":")[0] for text in entry["violations"]} for entry in entries)
    return Counter(check for checks in by_scene for check in checks)


def _commit(product: Path) -> str:
    def git(*arguments: str) -> str:
        argv = ["git", "-C", str(product), *arguments]
        return subprocess.run(argv, capture_output=True, text=True).stdout.strip()

    changes = "+changes" if git("status", "--porcelain", "cwl_cleanup") else ""
    return (git("rev-parse", "--short=12", "HEAD") or "unknown") + changes
