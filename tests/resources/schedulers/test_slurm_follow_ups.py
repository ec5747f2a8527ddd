"""The choice of a follow-up's QOS. A real one needs Slurm's database, which no bed has."""

import pytest

from cwl_cleanup.resources.batch.schedulers import SCHEDULERS, labels
from cwl_cleanup.resources.batch.schedulers.command_line import SEPARATOR, value_of


def submissions(qos, listing, comment=""):
    place = {"scheduler": "slurm", "job": "7", "node": "n1", "options": [f"--qos={qos}"]}
    job = SEPARATOR.join(["7", "0", "0", "1:00:00", "0", "(null)", "(null)", comment, "\n"])
    answers = [job, "", "PreemptType   = preempt/qos\n", listing]
    ways = SCHEDULERS["slurm"].follow_ups.ways(place, answers, "a-name", "true", False)
    return [way.submit for way in ways]


@pytest.mark.parametrize(
    ("qos", "listing", "wanted"),
    [
        ("low", "normal|\nlow|\nhigh|low\n", ["low", "normal"]),
        ("high", "normal|\nlow|\nhigh|low\n", ["normal", "low"]),
        ("high", "", []),
    ],
)
def test_it_takes_only_a_qos_that_preempts_none_and_its_own_first(qos, listing, wanted):
    tried = (value_of(argv, "--qos") for argv in submissions(qos, listing))
    assert list(dict.fromkeys(tried)) == wanted


def test_it_inherits_a_workers_comment_without_the_label():
    argv = submissions("low", "low|\n", f"{labels.new('run', 1, 1)};project=7")[0]
    assert value_of(argv, "--comment") == ";project=7"
