"""Whole runs into an --outdir where a draft would show, or has no room."""

import struct
import subprocess

import pytest
from support import RUN, ended, tool

from conformance.fixtures import unavailable
from conformance.harness import Trial

SIX_FILES = "mkdir result; for i in 1 2 3 4 5 6; do head -c 1000000 /dev/zero >result/$i; done"
TOIL = "toil-cwl-runner --defaultMemory=10M --defaultDisk=1M --jobStore=store"
CACHED = "cwltool --cachedir=cache"


def document(trial, kind, script):
    return tool(trial, script, outputs={"r": {"type": kind, "outputBinding": {"glob": "result"}}})


@pytest.fixture
def deliver(request, trial):
    """Prepares `out`, runs the tool and looks, all in a mount namespace. Returns what it saw."""
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        unavailable("this needs root, for a mount namespace")

    def run(prepare, runner, kind, script, look):
        if runner.startswith(TOIL):
            request.getfixturevalue("toil")
        command = f"{' '.join(RUN)} {runner} --outdir=out {document(trial, kind, script)} >&2"
        steps = f"umask 022; mkdir out; {prepare}; {command}; {look}; find out/ -name '.*'"
        return ended(trial.start(["unshare", "--mount", "sh", "-ec", steps])).stdout.split()

    return run


@pytest.mark.parametrize(
    "join", ["ln published out/result", "touch out/result; mount --bind published out/result"]
)
def test_a_file_with_another_name_keeps_that_and_its_group(deliver, join):
    prepare = f"echo old >published; chgrp 4242 published; {join}"
    look = "stat -c %g out/result; cat published"
    assert deliver(prepare, CACHED, "File", "echo new >result", look) == ["4242", "new"]


def test_a_mounted_file_that_looks_like_any_other_is_written_to(deliver):
    prepare = "touch published out/result; mount --bind published out/result"
    assert deliver(prepare, CACHED, "File", "echo new >result", "cat published") == ["new"]


def test_toils_files_inherit_from_the_directory_that_they_go_into(trial, deliver):
    prepare = "mkdir out/result; chgrp 4242 out/result; chmod g+s out/result"
    # A default ACL that gives the owner and the group everything, and others nothing.
    rules = b"".join(struct.pack("<HHi", *rule, -1) for rule in [(1, 7), (4, 7), (32, 0)])
    arguments = "out/result", "system.posix_acl_default", struct.pack("<I", 2) + rules
    prepare += f"; python {trial.write('acl.py', f'import os; os.setxattr{arguments}')}"
    look = "stat -c '%g %a' out/result/1"
    assert deliver(prepare, TOIL, "Directory", SIX_FILES, look) == ["4242", "660"]


@pytest.mark.parametrize(
    ("runner", "options", "prepare"),
    [
        (TOIL, "size=2m", "mkdir big; ln -s ../big out/result"),
        (TOIL, "size=10m", f"(cd out; {SIX_FILES})"),
        (f"{TOIL} --bypass-file-store", "size=6200k", f"(cd out; {SIX_FILES})"),
        ("cwltool", "size=6200k", f"(cd out; {SIX_FILES})"),
        ("cwltool", "nr_inodes=8", f"(cd out; {SIX_FILES})"),
    ],
    ids=["toil-link", "toil-rerun", "toil-bypass", "cwltool-bytes", "cwltool-inodes"],
)
def test_it_needs_no_more_room_than_stock(deliver, runner, options, prepare):
    prepare = f"mount -t tmpfs -o {options} none out; {prepare}"
    script, look = f"{SIX_FILES}; echo new | tee -a result/*", "cat out/result/* | wc -c"
    assert deliver(prepare, runner, "Directory", script, look) == ["6000024"]


@pytest.mark.parametrize("kind", ["File", "Directory"])
def test_a_write_protected_result_stays(ordinary_user, kind):
    with Trial(ordinary_user) as trial:
        trial.mkdir("out")
        if kind == "File":
            script, mine = "echo new >result", trial.write("out/result", "mine")
        else:
            trial.mkdir("out/result")
            script, mine = SIX_FILES, trial.write("out/result/notes", "mine")
        (trial.directory / "out/result").chmod(0o555)
        argv = [*RUN, *CACHED.split(), "--outdir=out", document(trial, kind, script)]
        assert "Permission denied" in ended(trial.start(argv), 1).stderr
        assert mine.read_text() == "mine"
        assert [path.name for path in trial.directory.glob("out/*")] == ["result"]
