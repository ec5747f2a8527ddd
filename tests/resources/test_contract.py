"""The rules that every resource kind must keep.

A new kind needs an entry in `EXAMPLES`. Without it, its tests fail.
"""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
from stand_in_queue import Queue
from support import ended, python

from conformance.harness import Trial
from cwl_cleanup.core.validation import Malformed, validate
from cwl_cleanup.resources.batch import jobs as batch_jobs
from cwl_cleanup.resources.files import directories, scratch
from cwl_cleanup.resources.kinds import KINDS, kind_of
from cwl_cleanup.system import system

# The warden's own code, in a process of its own, because a reactor reaps every child.
END_THEM = """
    import json, sys
    from cwl_cleanup.system.registry import RunFolder
    from cwl_cleanup.core.report import Findings
    from cwl_cleanup.resources.batch.queue import BatchJobs
    from cwl_cleanup.resources.interface import TeardownContext
    from cwl_cleanup.system.reactor import Reactor
    from cwl_cleanup.teardown.registered import RunResources

    BatchJobs.confirm_within = float(sys.argv[2])
    reactor, findings, folder = Reactor(), Findings(), RunFolder("folder", sys.exit)
    resources = RunResources(folder, TeardownContext(reactor, findings, dict))
    for key, record in json.loads(sys.argv[1]).items():
        resources.register(key, record)
    exec(sys.argv[3])
    reactor.run(resources.end_work(reactor.pause(0), reactor.after(float(sys.argv[2]))))
    reactor.run(resources.end_rest())
    reactor.run(resources.end_last())
    print(json.dumps([findings.resources, sorted(folder.resources())]))
"""


def end(trial, records, patience=30, fault="", env=None):
    """The outcomes, and the keys that are still registered."""
    trial.mkdir("folder")
    run = python(trial, END_THEM, json.dumps(records), str(patience), fault, env=env)
    return json.loads(ended(run).stdout)


def states(outcomes):
    return {outcome["state"] for outcome in outcomes}


class Example(NamedTuple):
    record: dict
    exists: Callable[[], bool]


def batch_job(trial, number):
    if not hasattr(trial, "queue"):
        trial.queue = Queue(trial, "slurm")
    return Example(trial.queue.submit(f"1{number}"), lambda: trial.queue.holds(f"1{number}"))


def worker(trial, number):
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    trial.defer(lambda: (child.kill(), child.wait()))
    record = {"kind": "worker", "name": "job", "process": system.process(child.pid).identity}
    return Example(json.loads(json.dumps(record)), lambda: child.poll() is None)


def secret_file(trial, number):
    path = trial.write(f"secret{number}", "hunter2")
    record = {"kind": "secret-file", "paths": [str(path)], "within": str(trial.directory)}
    return Example(record, path.exists)


def directory(trial, number):
    path = trial.mkdir(f"tag{number}-abc")
    return Example(directories.new_record(str(path)), path.exists)


def scratch_directory(trial, number):
    series = {"prefix": f"{trial.tmp}/", "seed": str(number), "count": 4}
    series |= {"holds": "temporary", "removes": "all"}
    (path := Path(scratch.path_in(series, 3))).mkdir()
    record = dict.fromkeys(["journal", "cache", "job_outputs", "move_kept_to"])
    return Example({**record, "kind": "scratch", "series": [series]}, path.exists)


def delivery(trial, number):
    draft = trial.write(f"draft{number}", "half")
    journal = trial.write(f"journal{number}", json.dumps({"draft": str(draft), "torn": []}) + "\n")
    return Example({"kind": "delivery", "journal": str(journal)}, draft.exists)


def epilogue(trial, number):
    path = trial.write(f"owed{number}", "")
    return Example({"kind": "epilogue", "argv": ["rm", str(path)]}, path.exists)


EXAMPLES = {
    "batch-job": batch_job,
    "worker": worker,
    "secret-file": secret_file,
    "scratch": scratch_directory,
    "delivery": delivery,
    "directory": directory,
    "epilogue": epilogue,
}


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def make(trial, kind):
    return lambda number: EXAMPLES[kind](trial, number)


def test_its_record_is_plain_json_that_it_can_describe(make, kind):
    record = json.loads(json.dumps(make(1).record))
    assert kind_of({**record, "added_later": 1}) is KINDS[kind]
    assert KINDS[kind].describe(record).strip()
    for field in KINDS[kind].record_type.__required_keys__:
        with pytest.raises(Malformed, match=field):
            validate({**record, field: {"no": "such value"}}, KINDS[kind].record_type)


def test_it_ends_what_is_registered_and_not_its_look_alike(trial, make):
    ours, also_ours, bystander = make(1), make(2), make(3)
    outcomes, registered = end(trial, {"a": ours.record, "b": also_ours.record})
    assert (ours.exists(), also_ours.exists(), bystander.exists()) == (False, False, True)
    assert (states(outcomes) - {"gone"}, registered) == (set(), [])


def test_ending_it_twice_is_no_error(trial, make, kind):
    record = make(1).record
    end(trial, {"a": record})
    if KINDS[kind].is_tried_once:
        assert not os.listdir(trial.directory / "folder"), "nothing could try it again"
    else:
        outcomes, registered = end(trial, {"a": record})
        assert (states(outcomes) - {"gone"}, registered) == (set(), [])


BREAK_LOAD = """
from cwl_cleanup.resources.kinds import KINDS
kind = KINDS[{kind!r}]
def load(records, host, original=kind.load):
    if "a" in records:
        raise RuntimeError("a bug")
    return original(records, host)
kind.load = load
"""
BREAK_ENDING = """
from cwl_cleanup.resources.kinds import KINDS
kind = KINDS[{kind!r}]
async def broken(deadline):
    raise RuntimeError("a bug")
def load(records, host, original=kind.load):
    for key in records:
        for resource in original({{key: records[key]}}, host):
            if key == "a":
                resource.notify = resource.terminate = resource.wait_gone = broken
            yield resource
kind.load = load
"""


@pytest.mark.parametrize("fault", [BREAK_LOAD, BREAK_ENDING], ids=["load", "ending"])
def test_an_exception_leaves_that_one_unconfirmed_and_registered(trial, make, kind, fault):
    faulty, sound = make(1), make(2)
    records = {"a": faulty.record, "b": sound.record}
    outcomes, registered = end(trial, records, fault=fault.format(kind=kind))
    (doubt,) = (outcome for outcome in outcomes if outcome["state"] != "gone")
    assert "a bug" in doubt["detail"]
    assert (faulty.exists(), sound.exists()) == (True, False)
    assert registered == ([] if KINDS[kind].is_tried_once and fault is BREAK_ENDING else ["a"])


@pytest.mark.parametrize("is_known", [False, True], ids=["unknown kind", "malformed"])
def test_a_record_that_no_kind_can_take_stops_nothing_else(trial, make, kind, is_known):
    sound = make(1)
    strange = {"kind": kind if is_known else "no-such-kind"}
    outcomes, registered = end(trial, {"a": strange, "b": sound.record})
    assert [o["kind"] for o in outcomes if o["state"] != "gone"] == [strange["kind"]]
    assert (registered, sound.exists()) == (["a"], False)


def test_kept_outputs_leave_toils_directory_even_if_work_is_not_proved_gone(trial):
    series = {"prefix": f"{trial.mkdir('toils')}/", "seed": "1", "count": 1}
    series |= {"holds": "outputs", "removes": "empty"}
    (path := Path(scratch.path_in(series, 0))).mkdir()
    (path / "result").write_text("half")
    record = dict.fromkeys(["journal", "cache", "job_outputs"])
    record |= {"kind": "scratch", "series": [series], "move_kept_to": str(trial.tmp)}
    end(trial, {"a": batch_jobs.new_record("no-such-scheduler", "7"), "b": record})
    assert [file.read_text() for file in trial.tmp.glob("cwl-cleanup-kept-*/result")] == ["half"]


def test_a_secrets_path_that_now_leads_out_of_its_step_is_left(trial):
    theirs, step = trial.mkdir("theirs"), trial.mkdir("step")
    (theirs / "token").write_text("not ours")
    (step / "config").symlink_to(theirs)
    record = {"kind": "secret-file", "paths": [f"{step}/config/token"], "within": str(step)}
    assert end(trial, {"a": record}) == [[], []]
    assert (theirs / "token").exists()


def test_an_earlier_releases_drafts_go_and_a_protected_result_among_them_stays(ordinary_user):
    with Trial(ordinary_user) as trial:
        prefix = ".cwl-cleanup-partial-0123456789ab-"
        drafts = [trial.write(f"{prefix}0", "half"), trial.mkdir(f"{prefix}1")]
        trial.write(f"{prefix}1/file", "half")
        protected = trial.mkdir(f"{prefix}2")
        others = [trial.write(f"{prefix}2/notes", "mine"), trial.mkdir("earlier-result-01234567")]
        protected.chmod(0o555)
        record = {"kind": "directory", "prefix": f"{trial.directory}/{prefix}", "exact": False}
        record |= {"only_empty": False, "move_kept_to": None, "files_too": True}
        outcomes, registered = end(trial, {"a": record})
        assert (states(outcomes), registered) == ({"gone"}, [])
        assert [path.exists() for path in (*drafts, *others)] == [False, False, True, True]
        protected.chmod(0o755)


def test_storage_waits_for_work_that_is_not_proved_gone(trial):
    storage, secret = directory(trial, 1), secret_file(trial, 1)
    job = batch_jobs.new_record("no-such-scheduler", "7")
    outcomes, registered = end(trial, {"a": job, "b": storage.record, "c": secret.record})
    assert "cannot ask the scheduler no-such-scheduler" in outcomes[0]["detail"]
    assert (registered, storage.exists(), secret.exists()) == (["a", "b"], True, False)
