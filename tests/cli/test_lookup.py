"""What a word on the command line of `cancel`, `prune` or `report` may stand for."""

import pytest
from support import DAEMON, as_json, command, ended, reports

from cwl_cleanup.cli import lookup


def start_in(trial, place, script=DAEMON):
    (trial.directory / place).mkdir(parents=True, exist_ok=True)
    outer = f'cd {place}; exec cwl-cleanup run sh -c "cd {trial.directory}; $0"'
    return trial.start(["sh", "-c", outer, script])


def test_cancel_takes_whole_components_and_never_hits_a_neighbour(trial):
    ended(start_in(trial, "runs/sample1", "true"))
    run = start_in(trial, "runs/sample12")
    run.wait_ready()
    short_id = as_json(trial, "ps")["runs"][0]["id"][:3]
    for word in (trial.directory / "runs/sample1", "sample1", "ample12", "s", "runs", short_id):
        assert "no run matches" in command(trial, "cancel", word, status=2).stderr
    assert len(run.processes("sleep")) == 2
    command(trial, "cancel", "sample12")
    ended(run, 143)
    for word in ("sample1", "sample12"):
        assert as_json(trial, "report", word)["run"]["directory"].endswith(f"/{word}")


def test_prune_and_report_refuse_a_word_that_stands_for_two_places(trial):
    for place in ("a/work", "a/work", "b/work"):
        ended(start_in(trial, place, "true"))
    for name in ("prune", "report"):
        assert "could be any of these" in command(trial, name, "work", status=2).stderr
        command(trial, name, reports(trial)[0]["run"]["id"][:3], status=2)
    assert as_json(trial, "report", "a/work") == reports(trial)[1]
    assert command(trial, "prune", "a/work").stdout == "Nothing to prune.\n"


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("abcd", ["align.cwl"]),
        ("abc", []),
        ("abcd01234567", ["align.cwl"]),
        ("align.cwl", ["align.cwl"]),  # It is a file here too.
        ("align", []),
        ("2024", []),  # It begins an id, but it is a directory here.
        ("sample1", ["align.cwl"]),  # It is a directory here, so not the one on /elsewhere.
        ("link", ["align.cwl"]),
        ("{here}/sample1/", ["align.cwl"]),
        ("{here}", []),
        (".", []),
        ("/", []),
        ("", []),
        ("/elsewhere/sample1", ["far"]),
        ("/elsewhere", []),
        ("/sample1", []),
        ("elsewhere/sample1", ["far"]),
        ("where/sample1", []),
        ("run-4711", ["wes"]),
        ("run-4711/", ["wes"]),
        ("run-47", []),
        ("./run-4711", []),
        ("file:/srv/run-4711/store", ["wes"]),
        ("/srv/run-4711/store", ["wes"]),
        ("aws:us-west-2:bucket", ["far"]),
        ("bucket", ["far"]),
        ("wes", ["wes"]),  # It is a component of another's directory too.
        ("/at/12:30", ["wes"]),
        ("30", []),
    ],
)
def test_what_matches(tmp_path, monkeypatch, wanted, names):
    here = tmp_path.resolve()
    monkeypatch.chdir(here)
    for name in ("sample1", "2024"):
        (here / name).mkdir()
    (here / "link").symlink_to("sample1")
    (here / "align.cwl").touch()
    runs = [
        dict(zip(("id", "name", "directory", "job_store"), row, strict=True))
        for row in [
            ("abcd01234567", "align.cwl", f"{here}/sample1", None),
            ("202400000000", "far", "/elsewhere/sample1", "aws:us-west-2:bucket"),
            ("ffff00000000", "wes", "/at/12:30", "file:/srv/run-4711/store"),
            ("eeee00000000", "other", "/home/wes", None),
        ]
    ]
    assert [run["name"] for run in lookup.matches(runs, wanted.format(here=here))] == names
