"""A short fixed slice of `python -m conformance.differential`, and proof that it can fail."""

import json
import os
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from conformance.differential import listed, probing, steps
from conformance.differential.comparison import Comparison, Difference, compare, differences
from conformance.differential.plan import Plan, Step, make_plan
from conformance.differential.probing import compare_probes
from conformance.differential.results import compare_results, record
from conformance.warm import WarmServer

PROBES = [
    ("cwltool", "plain"),
    ("cwltool", "foreground"),
    ("parallel", "unusual"),
    ("parallel", "foreground"),
    ("toil", "unusual"),
]
EVERY_KIND = Plan(0, "parallel", tuple(map(Step, steps.SUCCEEDING)))
EVERY_FAILURE = [Plan(0, "cwltool", (Step(kind),)) for kind in steps.FAILING]
SEEDED = [
    *(plan for plan in map(make_plan, range(8)) if plan.runner != "toil"),
    next(p for p in map(make_plan, count()) if p.runner == "toil" and not (p.fails or p.twice)),
]


def assert_same(comparison: Comparison, rows: list[Difference]) -> None:
    violations = listed.violations(comparison, rows)
    assert not violations, "\n".join(violations)


@pytest.mark.parametrize(("runner", "situation"), PROBES)
def test_a_tool_sees_only_the_listed_differences(
    runner: str, situation: str, request: pytest.FixtureRequest
) -> None:
    if runner == "toil":
        request.getfixturevalue("toil")
    comparison = compare_probes(runner, situation)
    assert_same(comparison, listed.read())
    if situation == "plain":
        assert set(comparison.differences) == set(listed.read()), "a listed row no longer holds"
    elif situation == "foreground":
        assert comparison.stock["terminal.ignores.read"] == "typed\n"
    else:
        assert comparison.stock["status.Umask"] == ["0027"]


@pytest.mark.parametrize("plan", SEEDED, ids=lambda plan: f"{plan.seed}-{plan.runner}")
def test_a_random_workflow_gives_what_stock_gives(
    plan: Plan, warm_server: WarmServer, request: pytest.FixtureRequest
) -> None:
    if plan.runner == "toil":
        request.getfixturevalue("toil")
    comparison = compare_results(plan, warm_server)
    assert_same(comparison, [])


def test_every_kind_of_step_gives_what_stock_gives(warm_server: WarmServer) -> None:
    comparison = compare_results(EVERY_KIND, warm_server)
    assert_same(comparison, [])


@pytest.mark.parametrize("plan", EVERY_FAILURE, ids=lambda plan: plan.steps[0].kind)
def test_a_step_fails_as_on_stock(plan: Plan, warm_server: WarmServer) -> None:
    comparison = compare_results(plan, warm_server)
    assert_same(comparison, [])


def test_a_workflow_that_both_sides_refuse_shows_nothing_and_fails(warm_server: WarmServer) -> None:
    plan = Plan(0, "cwltool", (Step("plain"),), flags=("--no-such-option",))
    violations = listed.violations(compare_results(plan, warm_server), [])
    assert "stock's exit status is 2, against the plan" in violations


def test_a_seed_fixes_its_plan() -> None:
    assert [make_plan(plan.seed) for plan in SEEDED] == SEEDED


def test_a_result_that_depends_on_the_plugin_is_found(
    warm_server: WarmServer, monkeypatch: pytest.MonkeyPatch
) -> None:
    script = 'cat /proc/$PPID/comm > "$2.txt"'
    telling = {**steps.KINDS["plain"], "baseCommand": ["sh", "-c", script, "sh"]}
    monkeypatch.setitem(steps.KINDS, "telling", telling)
    comparison = compare_results(Plan(0, "cwltool", (Step("telling"),)), warm_server)
    keys = {found.key for found in comparison.differences}
    assert {"first.outdir/s0.txt", "first.output.s0_file.checksum"} <= keys


def test_a_probe_that_sees_something_else_is_found(monkeypatch: pytest.MonkeyPatch) -> None:
    # Only the plugin's side has this variable, and the flag hands it to the tool.
    telling = replace(probing.SITUATIONS["plain"], flags=("--preserve-environment=CWL_CLEANUP",))
    monkeypatch.setitem(probing.SITUATIONS, "telling", telling)
    violations = listed.violations(compare_probes("cwltool", "telling"), listed.read())
    assert 'environment.CWL_CLEANUP: "(absent)" on stock, "1" with it' in violations


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (lambda file: file.write_text("b"), "outdir/file"),
        (lambda file: file.chmod(0o700), "outdir/file"),
        (lambda file: file.unlink(), "outdir/file"),
        (lambda file: file.with_name(".partial").touch(), "outdir/.partial"),
    ],
    ids=["contents", "mode", "missing", "extra"],
)
def test_a_changed_output_file_is_found(tmp_path: Path, change, key: str) -> None:
    (file := tmp_path / "file").write_text("a")
    stdout = json.dumps({"out": {"class": "File", "path": os.fspath(file)}})
    before = record(0, stdout, tmp_path)
    change(file)
    assert key in [found.key for found in differences(before, record(0, stdout, tmp_path))]


def test_a_row_allows_only_its_own_key_and_values() -> None:
    comparison = Comparison({"a": 1, "b": 1}, {"a": 2, "b": 1}, [], [])
    assert listed.violations(comparison, [Difference("a", 1, 2)]) == []
    for rows in [], [Difference("a", 1, 3)], [Difference("b", 1, 2)]:
        assert listed.violations(comparison, rows) == ["a: 1 on stock, 2 with it"]


def test_a_row_that_names_no_probe_key_fails(tmp_path: Path) -> None:
    (page := tmp_path / "page.md").write_text("| Key |\n|---|\n| `typo` | `1` | `2` | Text |\n")
    violations = listed.violations(Comparison({"a": 1}, {"a": 1}, [], []), listed.read(page))
    assert violations == ["typo is listed, but is not a probe key"]


def test_a_row_that_cannot_be_read_is_refused(tmp_path: Path) -> None:
    (page := tmp_path / "page.md").write_text("| Key |\n|---|\n| parent | Text |\n")
    with pytest.raises(ValueError, match="not a key, two JSON values and a meaning"):
        listed.read(page)


def test_stock_against_stock_shows_nothing_and_fails() -> None:
    comparison = compare(lambda trial, plugin: {"exit_status": trial.start(["true"]).wait().status})
    assert listed.violations(comparison, []) == ["the plugin was off in the plugin run"]
