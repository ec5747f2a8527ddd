"""One cell of each bed. `python -m conformance.clusters` runs them all."""

import pytest

from conformance.clusters import CELLS, judge

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        pytest.param("site-slurm", "reap", marks=pytest.mark.in_ci),
        pytest.param("gridengine", "reap", marks=pytest.mark.in_ci),
        pytest.param("s3", "hung-store", marks=pytest.mark.in_ci),
        ("kubernetes", "reap"),
    ],
)
def test_nothing_is_left_and_the_report_is_true(start_bed, name, cell):
    verdict = judge(start_bed(name), CELLS[cell], jobs=6)
    assert not verdict.violations, verdict.log
