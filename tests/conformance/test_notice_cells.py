"""A slice of `python -m conformance.notice`: each cheap row once, and each plain ending."""

from collections.abc import Callable

import pytest

from conformance.engines import Engine
from conformance.fixtures import unavailable
from conformance.notice import ENDINGS, PROGRAMS, Judge, Program

CELLS = [
    ("keyboard-interrupt", "ctrl-c", "cwltool"),
    ("keyboard-interrupt", "ctrl-c", "toil"),
    ("multiprocessing", "term", "cwltool"),
    ("python-parent", "cancel", "cwltool"),
    ("python-parent", "kill-job", "cwltool"),
    ("jvm", "kill-job", "cwltool"),
    ("r", "ctrl-c", "cwltool"),
    ("bash-term-trap", "kill-runner", "cwltool"),
    ("bash-exit-trap", "time-limit", "cwltool"),
    ("gnu-parallel", "term", "cwltool"),
    ("mpi", "term", "cwltool"),
]


@pytest.mark.parametrize(("row", "ending", "runner"), CELLS)
def test_it_saves_and_nothing_is_left(
    row: str,
    ending: str,
    runner: str,
    testbed: Callable[[str], Engine],
    request: pytest.FixtureRequest,
) -> None:
    if runner == "toil":
        request.getfixturevalue("toil")
    if reason := PROGRAMS[row].why_unavailable():
        unavailable(reason)
    verdict = Judge(testbed).cell(PROGRAMS[row], ENDINGS[ending], runner)
    assert verdict.saved, verdict.log
    assert not verdict.problems, verdict.log


def test_a_cell_fails_if_the_program_saves_only_by_hand(
    testbed: Callable[[str], Engine], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("CWL_CLEANUP_GRACE", "0")
    saver = Program("saver", "{python} {src}/saver.py {dir}")
    verdict = Judge(testbed).cell(saver, ENDINGS["term"], "cwltool")
    assert verdict.by_hand
    assert verdict.problems == ["lost its work"]
