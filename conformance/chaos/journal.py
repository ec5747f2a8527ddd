"""One JSON line for each trial, so that a campaign can go in slices and be summed up afterwards."""

import hashlib
import json
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from .cluster_trials import ClusterPlan
from .plan import Plan, kind_of
from .result import Result


class Entry(TypedDict):
    seed: int
    plan: str
    """A digest, so that a pass does not count for a seed whose plan has changed since."""
    commit: str
    kind: str
    runner: str
    launch: str
    ending: str
    features: list[str]
    struck: list[str]
    checks: list[str]
    status: int | None
    seconds: float
    violations: list[str]
    logs: str | None


def product_commit() -> str:
    """The checkout's commit, with "+changes" if the product's files differ from it."""

    def git(*arguments: str) -> str:
        argv = ["git", "-C", str(Path(__file__).resolve().parents[2]), *arguments]
        try:
            return subprocess.run(argv, capture_output=True, text=True).stdout.strip()
        except FileNotFoundError:
            return ""

    changes = "+changes" if git("status", "--porcelain", "cwl_cleanup") else ""
    return (git("rev-parse", "--short=12", "HEAD") or "unknown") + changes


def digest(plan: Plan | ClusterPlan) -> str:
    return hashlib.sha256(repr(plan).encode()).hexdigest()[:12]


def new_entry(plan: Plan | ClusterPlan, result: Result, commit: str, seconds: float) -> Entry:
    if isinstance(plan, ClusterPlan):
        runner, launch, ending = plan.bed, "command", plan.cell
        features = ["a container"] * plan.docker
    else:
        runner, launch, ending = plan.runner, plan.launch, str(plan.ending)
        features = _features(plan)
    return Entry(
        seed=plan.seed,
        plan=digest(plan),
        commit=commit,
        kind=kind_of(plan.seed),
        runner=runner,
        launch=launch,
        ending=ending,
        features=features,
        struck=result.struck,
        checks=result.checks,
        status=result.status,
        seconds=round(seconds, 2),
        violations=result.violations,
        logs=str(result.logs) if result.logs else None,
    )


def _features(plan: Plan) -> list[str]:
    workflow = plan.workflow
    present = {
        "a container": workflow.needs_docker,
        "an expression": workflow.has("expression"),
        "a failing step": workflow.fails,
        "a cache": plan.cached,
        "CPU load": plan.load,
        "a descriptor limit": plan.max_files is not None,
    }
    holdings = {holding for step in workflow.steps for holding in step.holdings}
    return [*(name for name, is_there in present.items() if is_there), *sorted(holdings)]


def append(path: Path, entry: Entry) -> None:
    """One write for each line, so that two slices can share a journal."""
    with path.open("ab+", buffering=0) as file:
        is_torn = file.tell() and file.seek(-1, 2) >= 0 and file.read(1) != b"\n"
        file.write(b"\n" * bool(is_torn) + json.dumps(entry).encode() + b"\n")


def read(path: Path) -> Iterator[Entry]:
    """A line that was cut short is left out, so its seed runs again."""
    for line in path.read_text().splitlines() if path.exists() else []:
        try:
            yield json.loads(line)
        except ValueError:
            continue


def latest(entries: Iterable[Entry]) -> dict[int, Entry]:
    return {entry["seed"]: entry for entry in entries}


def summary(entries: list[Entry], history: Iterable[Entry] = ()) -> str:
    """`history` has the earlier attempts too, so that a pass does not hide a seed's failure."""
    columns: dict[str, Callable[[Entry], list[str]]] = {
        "kind": lambda entry: [entry["kind"]],
        "runner or bed": lambda entry: [entry["runner"]],
        "launch": lambda entry: [entry["launch"]],
        "ending": lambda entry: [entry["ending"]],
        "fault that struck": lambda entry: entry["struck"],
        "faults in a trial": lambda entry: [str(len(entry["struck"]))],
        "with": lambda entry: entry["features"],
        "checked": lambda entry: entry["checks"],
        "commit": lambda entry: [entry["commit"]],
    }
    lines = [line for title, rows in columns.items() for line in _table(title, entries, rows)]
    failed = {entry["seed"] for entry in entries if entry["violations"]}
    if earlier := sorted({entry["seed"] for entry in history if entry["violations"]} - failed):
        lines.append(f"seeds that failed earlier and passed when run again: {earlier}")
    if failed:
        lines.append(f"seeds with a violation: {sorted(failed)}")
    failures = sum(bool(entry["violations"]) for entry in entries)
    return "\n".join([*lines, f"{failures} of {len(entries)} trials had a violation"])


def _table(title: str, entries: list[Entry], rows: Callable[[Entry], list[str]]) -> Iterator[str]:
    trials = Counter(row for entry in entries for row in rows(entry))
    cut_short = Counter(row for entry in entries if entry["status"] != 0 for row in rows(entry))
    failed = Counter(row for entry in entries if entry["violations"] for row in rows(entry))
    yield f"{title:<22}{'trials':>8}{'cut short':>11}{'violations':>12}"
    for row in sorted(trials):
        yield f"{row:<22}{trials[row]:>8}{cut_short[row]:>11}{failed[row]:>12}"
    yield ""
