"""A warden dies before it has answered its runner, and so before it is in the registry."""

import json
import sys

from support import ended, python

# A real warden cannot be held in its first milliseconds, so this interpreter dies in its place.
INTERPRETER = f"""#!/bin/sh
case "$*" in *" guard "*) kill -KILL $$ ;; esac
exec {sys.executable} "$@"
"""
PROGRAM = """
    import os, sys, cwl_cleanup
    from cwl_cleanup.client import context
    from cwl_cleanup.resources.files import directories
    sys.executable = sys.argv[1]
    try:
        with cwl_cleanup.Scope(report="report.json") as scope:
            for path in sys.argv[2:]:
                context.current().register(directories.new_record(path))
                os.mkdir(path)
            scope.spawn(["touch", "ran"]).wait()
    except cwl_cleanup.Cancelled:
        sys.exit(3)
"""


def report_of(trial, *registered):
    interpreter = trial.write("interpreter", INTERPRETER)
    interpreter.chmod(0o755)
    ended(python(trial, PROGRAM, interpreter, *registered), 3)
    assert not (trial.directory / "ran").exists()
    report = json.loads((trial.directory / "report.json").read_text())
    assert report["cause"]["kind"] == "warden-died"
    return report


def test_nothing_is_unconfirmed_since_it_started_nothing(trial):
    assert report_of(trial)["unconfirmed"] == []


def test_no_resource_is_made_without_its_record(trial):
    assert report_of(trial, trial.directory / "scratch")["unconfirmed"] == []
    assert not (trial.directory / "scratch").exists()
