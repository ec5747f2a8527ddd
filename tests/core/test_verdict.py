"""Only proofs allow the words "nothing is left running"."""

import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import cwl_cleanup
from cwl_cleanup.core import report, verdict
from cwl_cleanup.core.cause import FINISHED

RUN = {"id": "r", "name": "r", "host": "h", "started": 0, "job_store": None, "leader": None}


@given(
    st.lists(st.sampled_from(["gone", "unconfirmed", "active", "cancelling", "new"]), max_size=3),
    st.lists(st.sampled_from(["acknowledged", "withdrawn", "unacknowledged", "new"]), max_size=3),
)
def test_any_state_but_a_proof_is_unconfirmed(resources, jobs):
    findings = report.Findings()
    outcome = verdict.unconfirmed_outcome("thing", "thing", "h", "why")
    findings.resources += ({**outcome, "state": state} for state in resources)
    answers = [{"job": "j", "host": None, "state": state} for state in jobs]
    text = str(report.Report(report.assemble(RUN, FINISHED.at(0), findings, answers)))
    is_clean = {*resources, *jobs} <= {"gone", "acknowledged", "withdrawn"}
    assert ("nothing is left running" in text, "UNCONFIRMED" in text) == (is_clean, not is_clean)


def test_no_other_code_says_it():
    files = Path(cwl_cleanup.__file__).parent.rglob("*.py")
    sayers = [
        f.name for f in files if re.search(r'nothing is left running"(?! may)', f.read_text())
    ]
    assert sayers == ["report.py"]
