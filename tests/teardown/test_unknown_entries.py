"""What a later release may have written is never counted as clean, and stops nothing else."""

import json
import signal

import pytest
from support import DAEMON, as_json, command, ended, orphaned, reports, started

JOB = {"kind": "batch-job", "scheduler": "no-such", "site": "0", "id": "7", "receipt": None}
UNKNOWN = {
    "kind": ("resource-9", {"version": 1, "resource": {"kind": "no-such-kind"}}),
    "scheduler": ("resource-9", {"version": 1, "resource": JOB}),
    "scheduler, no id": ("resource-9", {"version": 1, "resource": {**JOB, "id": None}}),
    "fields": ("resource-9", {"version": 1, "resource": {"kind": "directory"}}),
    "version": ("resource-9", {"version": 2}),
    "sort of entry": ("volume-9", {"version": 1}),
    "keeper": ("keeper-9", {"version": 2}),
}


@pytest.fixture(params=UNKNOWN)
def add_unknown(request):
    def add(folder):
        name, entry = UNKNOWN[request.param]
        (folder / f"{name}.json").write_text(json.dumps(entry))
        return folder / f"{name}.json"

    return add


def test_reap_names_it_keeps_it_and_ends_the_rest(trial, add_unknown):
    (run, folder), (other, other_folder) = orphaned(trial, 2)
    entry = add_unknown(folder)
    assert len(as_json(trial, "ps")["runs"]) == 2
    outcome = command(trial, "reap", status=3)
    assert outcome.stdout.count("UNCONFIRMED") == outcome.stdout.count("nothing is left") == 1
    assert not (run.wait_empty(5) or other.wait_empty(5) or other_folder.exists())
    command(trial, "reap", status=3)
    entry.unlink()
    command(trial, "reap")
    assert not folder.exists()


def test_a_live_runs_warden_does_the_same(trial, add_unknown):
    run = started(trial, DAEMON)
    entry = add_unknown(next(trial.registry.glob("live/*")))
    assert "UNCONFIRMED" in command(trial, "cancel", "sh", status=3).stdout
    assert "nothing is left" not in ended(run, 128 + signal.SIGTERM).stderr
    assert entry.exists()


def test_a_run_that_simply_finishes_says_so_too(trial):
    run = started(trial, "mkfifo gate; touch mark.ready.1; read word <gate")
    (folder,) = trial.registry.glob("live/*")
    (folder / "resource-9.json").write_text(json.dumps(UNKNOWN["kind"][1]))
    assert "no-such-kind" in command(trial, "ps").stdout
    (trial.directory / "gate").write_text("go\n")
    assert "UNCONFIRMED: no-such-kind" in ended(run).stderr
    assert len(reports(trial)[0]["unconfirmed"]) == 1
