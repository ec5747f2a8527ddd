"""Whether a run's results are right, and whether those of its finished steps still exist."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..endings import describe_status
from ..harness import Outcome
from .launch import Starter


class Answer(NamedTuple):
    """All of a run's result that does not depend on where it ran."""

    status: int | None
    output_object: Any
    files: dict[str, str]


def wrong_outputs(starter: Starter, outcome: Outcome) -> Iterator[str]:
    """For a run that says that it succeeded."""
    try:
        files = json.loads(outcome.stdout).items()
        outputs = {name: Path(file["path"]).read_text() for name, file in files}
    except (ValueError, TypeError, KeyError, OSError) as error:
        yield f"succeeded without readable outputs: {error!r}"
    else:
        if outputs != starter.plan.workflow.expected():
            yield f"succeeded with the wrong outputs: {outputs}"


def lost_outputs(starter: Starter, finished: set[int]) -> Iterator[str]:
    """Each must be whole in the output directory, the cache, the job store or a kept directory."""
    files = starter.files()
    for index in sorted(finished):
        copies = (path for path in files if path.name == f"out{index}")
        if not any(path.exists() and path.read_text() == f"complete {index}" for path in copies):
            yield f"lost the output of step{index}, which had finished"


def answer(starter: Starter, outcome: Outcome) -> Answer:
    directory = starter.trial.directory
    text = outcome.stdout.replace(str(directory), "")
    try:
        output_object = json.loads(text)
    except ValueError:
        output_object = text
    files = {
        str(path.relative_to(directory)): path.read_text()
        for path in starter.files()
        if path.is_relative_to(directory / "first")
    }
    return Answer(outcome.status, output_object, files)


def differences(ours: Answer, stock: Answer) -> Iterator[str]:
    if ours.status != stock.status:
        first, second = describe_status(ours.status), describe_status(stock.status)
        yield f"ended with {first}, and stock with {second}"
    if ours.output_object != stock.output_object:
        yield f"printed {ours.output_object}, and stock {stock.output_object}"
    if ours.files != stock.files:
        yield f"made the files {ours.files}, and stock {stock.files}"
