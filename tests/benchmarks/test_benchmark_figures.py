"""Medians, targets and how they are shown."""

import pytest

from benchmarks import results, table
from benchmarks.figures import NEVER, Row, Target, linear, show


@pytest.mark.parametrize(
    ("target", "stock", "passing", "failing"),
    [
        (Target("under", 0.25), [NEVER], 0.24, 0.25),
        (Target("times", 1.5), [2, 2, 90], 3, 3.1),
        (Target("times", 1.25, base=4), [100], 5, 5.1),
        (Target("faster", 3), [6], 2, 2.1),
        (Target("more", 0.05), [1], 1.04, 1.06),
        (Target("none"), [], 0, 1),
        (linear([1, 2, 90], 10, "a tenth"), [], 25, 26),
    ],
)
def test_each_target_can_be_met_and_missed(target, stock, passing, failing):
    assert table.row_line(Row("r", [passing], target, stock, bound=1), False).endswith("| met |")
    assert "missed" in table.row_line(Row("r", [failing], target, stock, bound=1), False)


def test_an_outlier_moves_neither_median_nor_ratio():
    row = Row("r", [1, 50, 1], stock=[4, 0.1, 4])
    assert (row.plugin_median, row.stock_median, row.ratio) == (1, 4, 0.25)


def test_drift_between_rounds_cancels_out_of_the_ratio():
    row = Row("r", [0.9, 2.2, 2.7], Target("times", 1), stock=[1, 2, 3])
    assert (row.ratio, row.met) == (0.9, True)


@pytest.mark.parametrize(("rounds", "interval"), [(5, None), (6, (1, 6)), (20, (6, 15))])
def test_the_interval_has_the_sign_tests_ranks(rounds, interval):
    assert Row("r", list(range(1, rounds + 1)), stock=[1] * rounds).interval == interval


def test_stock_that_never_ends_gives_no_ratio_and_no_free_pass():
    line = table.row_line(Row("r", [1], Target("faster", 3), [NEVER], bound=15), False)
    assert line == "| r | not over after 15 s | 1 s |  | 1, 1 | at least 3 x faster | not judged |"


def test_a_quick_run_is_not_judged():
    assert "not judged" in table.row_line(Row("r", [1], Target("under", 2)), True)


@pytest.mark.parametrize(
    ("value", "text"), [(0.0004, "0.4 ms"), (0.9999, "1 s"), (10.24, "10.2 s"), (1200, "1,200 s")]
)
def test_times_are_shown_to_three_figures(value, text):
    assert show(value, "s") == text


def test_the_file_keeps_everything(tmp_path):
    rows = [Row("r", [1], Target("under", 2), [NEVER], bound=3), Row("m", [1], unit="MB")]
    saved = {"one": results.Result({"Python": "3"}, "2030-01-01", rows=rows)}
    results.save(tmp_path / "r.json", saved)
    assert results.load(tmp_path / "r.json") == saved
