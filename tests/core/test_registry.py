import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwl_cleanup.core import validation
from cwl_cleanup.core.cause import FINISHED
from cwl_cleanup.core.records import CancelRequest, KeeperEntry
from cwl_cleanup.core.report import Findings, assemble
from cwl_cleanup.core.settings import Settings
from cwl_cleanup.core.steps import StepSpec
from cwl_cleanup.core.validation import Malformed
from cwl_cleanup.system.history import History
from cwl_cleanup.system.registry import RunFolder

STEP = StepSpec.tool(Settings()).to_record(1, "bwa")
ENTRY = {
    "version": 1,
    "keeper": [20, 5],
    "step": {**STEP, "processes": [[21, 6]]},
    "findings": None,
}

anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=8,
)


def parse(data):
    return validation.parse(data, KeeperEntry, 1)


@given(st.binary() | anything.map(lambda value: json.dumps(value).encode()))
def test_noise_is_never_an_entry(data):
    with pytest.raises(Malformed):
        parse(data)


@given(st.integers(0, len(json.dumps(ENTRY)) - 1))
def test_a_torn_entry_is_never_an_entry(length):
    with pytest.raises(Malformed):
        parse(json.dumps(ENTRY).encode()[:length])


@given(st.sampled_from(sorted(STEP)), anything)
def test_a_changed_field_is_refused_or_is_safe_to_act_on(field, value):
    try:
        step = parse(json.dumps({**ENTRY, "step": {**ENTRY["step"], field: value}}).encode())[
            "step"
        ]
    except Malformed:
        return
    assert all(type(pid) is int and pid > 0 for pid, _ in step["processes"])
    assert abs(step["grace"]) < float("inf")
    assert all(isinstance(pattern, str) for pattern in step["spare"])
    assert step["teardown"] is None
    assert step["container"] is None


@pytest.mark.parametrize("pid", [0, -1, True, 2**40, "7"])
def test_no_entry_can_name_a_pid_that_means_many_processes(pid):
    with pytest.raises(Malformed):
        parse(json.dumps({**ENTRY, "keeper": [pid, 5]}).encode())


@given(st.lists(st.integers(0, 6000), min_size=1, max_size=6))
def test_an_entry_rewritten_in_place_reads_back_whole(tmp_path_factory, sizes):
    folder = RunFolder(str(tmp_path_factory.mktemp("run")), pytest.fail)
    for size in sizes:
        folder.rewrite("entry", {"grace": None, "text": "x" * size})
        assert folder.read("entry", CancelRequest)["text"] == "x" * size
    folder.remove("entry")


def test_history_is_bounded_and_keeps_the_newest(tmp_path):
    (tmp_path / "history").mkdir()
    for number in range(8, 13):
        run = {"id": f"r{number}", "name": "", "host": "", "started": 0}
        data = assemble({**run, "job_store": None, "leader": None}, FINISHED.at(0), Findings())
        data["run"]["ended"] = number
        history = History(str(tmp_path), pytest.fail, length=3)
        history.archive(data)
        history.trim()
    assert sorted(path.stem[-3:] for path in tmp_path.glob("history/*")) == ["r10", "r11", "r12"]


def test_a_fault_is_named_by_its_field():
    step = {**ENTRY["step"], "teardown": {"argv": [], "timeout": 1}}
    with pytest.raises(Malformed, match=r"field step\.teardown\.argv has the wrong type"):
        parse(json.dumps({**ENTRY, "step": step}).encode())
    with pytest.raises(Malformed, match="field keeper is missing"):
        parse(b'{"version": 1}')


def test_a_later_release_may_add_fields_and_values():
    later = {**ENTRY, "colour": "red", "step": {**ENTRY["step"], "role": "new", "depth": 3}}
    assert parse(json.dumps(later).encode()) == later
