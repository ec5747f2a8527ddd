import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwl_cleanup.core import records, registry
from cwl_cleanup.core.registry import Registry, RunFolder
from cwl_cleanup.core.settings import Settings
from cwl_cleanup.core.validation import Malformed, parse_versioned

STEP = records.new_step(1, "align", "bwa", "tool", Settings())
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
    return parse_versioned(data, records.KEEPER, 1)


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
        folder.rewrite("entry", {"text": "x" * size})
        assert folder.read("entry", {"text": str})["text"] == "x" * size
    folder.remove("entry")


def test_history_is_bounded_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "HISTORY_LENGTH", 3)
    (tmp_path / "history").mkdir()
    for ended in range(8, 13):
        Registry(str(tmp_path), pytest.fail).archive({"run": {"id": f"r{ended}", "ended": ended}})
    assert sorted(path.stem[-3:] for path in tmp_path.glob("history/*")) == ["r10", "r11", "r12"]
