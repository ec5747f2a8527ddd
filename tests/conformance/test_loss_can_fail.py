"""Each check of the loss run fails when the plugin's side does the harm that it watches for."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from signal import SIGHUP
from typing import get_args

import pytest

import cwl_cleanup
from conformance.endings import KILL, TERM, Ending
from conformance.engines import Unavailable
from conformance.fixtures import unavailable
from conformance.harness import Trial
from conformance.loss.aim import Aim, DeliveryStage
from conformance.loss.checks import Check
from conformance.loss.judge import judge
from conformance.loss.outdir import Outdir
from conformance.loss.scene import Scene, make_scene
from conformance.loss.side import Look, Side
from conformance.loss.stage import THIS_CHECKOUT, Stage, stage_on_a_thread
from conformance.loss.user import Work
from conformance.loss.workflow import Output, Step, Workflow

pytestmark = pytest.mark.slow

FIRST, SECOND = Step((Output("result0a"),)), Step((Output("result1a", files=2),))
FINISHING = Scene(0, Workflow((FIRST, SECOND), held=1))
CANCELLED = replace(FINISHING, ending=TERM)
AIMED = replace(CANCELLED, aim=Aim("output in place"))
RESUMED = replace(CANCELLED, cached=True, rerun="afterwards")
IN_PLACE = replace(RESUMED, workflow=Workflow((FIRST, replace(SECOND, in_place=True)), held=1))
AT_WORK = replace(FINISHING, work=Work(tmux_step=0, shared_memory=True, follows_log=True))

AGAIN = "[ ! -e $marks/again ] ||"
# A scene, what its second tool does on the plugin's side only, and what the judge must say.
HARM = {
    "a finished step's output is deleted": (
        CANCELLED,
        "rm $(<$marks/where0)/result0a",
        "lost output: after the run, result0a is nowhere",
    ),
    "a note is deleted": (
        CANCELLED,
        "rm $out/notes.txt",
        "user's file: after the run, lab/out/notes.txt is gone",
    ),
    "a note is deleted, and delivery is cut": (
        AIMED,
        "rm $out/notes.txt",
        "user's file: after the run, lab/out/notes.txt is gone",
    ),
    "a note's mode is changed": (
        CANCELLED,
        "chmod 400 $out/notes.txt",
        "user's file: after the run, lab/out/notes.txt has the mode '-r--------'",
    ),
    "an ACL is removed": (
        replace(CANCELLED, outdir=Outdir(custom="ACL")),
        f"{sys.executable} -c \"import os; os.removexattr('$out', 'system.posix_acl_default')\"",
        "user's file: after the run, lab/out has the acl",
    ),
    "the database is deleted": (
        AT_WORK,
        "trap 'rm /dev/shm/${scene##*/}.db' EXIT",
        "user's file: after the run, the database in /dev/shm is gone",
    ),
    "the job is ended": (
        AT_WORK,
        "trap 'read job _ <$marks/job; kill -KILL $job' EXIT",
        "user's process: after the run, the nohup job from tmux was ended",
    ),
    "an output gets another group": (
        FINISHING,
        "trap 'chgrp 4243 progress.txt' EXIT",
        "other result: after the run, lab/out/progress.txt has the group 4243",
    ),
    "a hard link is broken": (
        replace(FINISHING, cached=True, outdir=Outdir(earlier=(("result0a", "hard link"),))),
        "rm $out/result0a",
        "other result: after the run, lab/out/result0a has the other_names ()",
    ),
    "a run fails": (
        FINISHING,
        "trap 'exit 1' EXIT",
        "exit status: after the run, the runner has exit 1, and stock exit 0",
    ),
    "a rerun fails": (
        RESUMED,
        f"{AGAIN} exit 1",
        "exit status: after the rerun, the runner has exit 1, and stock exit 0",
    ),
    "a rerun delivers a spoilt output": (
        RESUMED,
        f"{AGAIN} trap 'echo spoilt >progress.txt' EXIT",
        "undelivered output: after the rerun, progress.txt is not whole in lab/out/progress.txt",
    ),
    "a rerun builds on a half-changed file": (
        IN_PLACE,
        f"{AGAIN} echo first >>stub0.txt",
        "wrong resume: after the rerun, stub0.txt is not what one whole run makes",
    ),
}

HARMFUL_PRUNE = """
def main():
    import glob, shutil
    for directory in glob.glob("tmp/*"):
        shutil.rmtree(directory)
"""


@pytest.fixture(scope="module")
def stage() -> Iterator[tuple[Stage, Executor]]:
    try:
        with stage_on_a_thread() as opened:
            yield opened
    except Unavailable as error:
        unavailable(str(error))


def violations(scene: Scene, stage: tuple[Stage, Executor], **env: str) -> list[str]:
    opened, thread = stage
    return thread.submit(judge, scene, opened, env=env).result().violations


@pytest.mark.parametrize("scene", [FINISHING, CANCELLED, AIMED, RESUMED, IN_PLACE, AT_WORK])
def test_these_scenes_pass_with_no_harm_done(scene: Scene, stage: tuple[Stage, Executor]) -> None:
    assert violations(scene, stage) == []


@pytest.mark.parametrize("name", HARM)
def test_harm_is_seen(name: str, stage: tuple[Stage, Executor], tmp_path: Path) -> None:
    scene, harm, complaint = HARM[name]
    bash = shutil.which("bash")
    lines = [
        f"#!{bash}",
        f"PATH={os.environ['PATH']} marks=${{1%/*}}; scene=${{marks%/*}}; out=$scene/lab/out",
        f"[[ $1 != */step1.sh ]] || {{ {harm}; }}",
        f'{bash} "$@"',
    ]
    (tmp_path / "bash").write_text("\n".join(lines))
    (tmp_path / "bash").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), stage[0].env["PATH"]])
    assert complaint in "; ".join(violations(scene, stage, PATH=path))


def test_every_check_has_its_harm() -> None:
    assert {complaint.partition(":")[0] for *_, complaint in HARM.values()} == set(get_args(Check))


def test_outputs_that_a_cancel_does_not_keep_are_missed(stage: tuple[Stage, Executor]) -> None:
    found = violations(CANCELLED, stage, CWL_CLEANUP_KEEP_OUTPUTS="0")
    assert any(text.startswith("lost output: after the run, result0a") for text in found)


def test_a_cancel_with_another_status_is_seen(stage: tuple[Stage, Executor]) -> None:
    scene = replace(CANCELLED, ending=Ending(SIGHUP))
    found = violations(scene, stage, CWL_CLEANUP_EXIT_BY="status")
    assert found == ["exit status: after the run, the runner has exit 129"]


@pytest.mark.usefixtures("stage")
def test_the_command_finds_and_journals_the_harm_of_another_product(tmp_path: Path) -> None:
    copy = shutil.copytree(Path(cwl_cleanup.__file__).parent, tmp_path / "cwl_cleanup")
    with (copy / "cli" / "__init__.py").open("a") as file:
        file.write(HARMFUL_PRUNE)
    seed = next(
        scene.seed
        for scene in map(make_scene, range(100_000))
        if (scene.work.in_kept, scene.runner, scene.ending) == ("writes", "cwltool", TERM)
        and not (scene.cached or scene.ordinary_user)
    )
    journal = tmp_path / "journal"
    options = [f"--replay={seed}", f"--product={tmp_path}", f"--journal={journal}"]
    argv = [sys.executable, "-m", "conformance.loss", *options]
    done = subprocess.run(argv, cwd=THIS_CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert done.stdout.endswith("1 of 1 trials had a violation\n  user's file: 1\n")
    assert json.loads(journal.read_text())["violations"] == [
        "user's file: after prune, the work in the kept directory is gone"
    ]


def kill_stock_at(aim: Aim, cached: bool, stage: tuple[Stage, Executor]) -> Look:
    """One directory of two files goes to another disk, where an earlier one is in its way."""
    outdir = Outdir("another", earlier=(("result1a", "plain"),) * cached)
    scene = Scene(0, Workflow((SECOND,)), KILL, aim, outdir, cached=cached)
    opened, thread = stage

    def play() -> Look:
        with Trial() as trial:
            record = Side(scene, trial, opened, plugin=False, patience=60, env={}).play()
        assert record.was_struck
        return record.looks["the run"]

    return thread.submit(play).result()


@pytest.mark.parametrize(
    ("delivery_stage", "delivered", "at_source"),
    [
        ("name appears", 0, 3),
        ("data is written", 1, 3),
        ("copy is stamped", 1, 3),
        ("output in place", 1, 3),
        ("source goes", 1, 2),
        ("all in place", 3, 2),
    ],
)
def test_an_aimed_kill_stops_stock_at_that_very_stage(
    delivery_stage: DeliveryStage, delivered: int, at_source: int, stage: tuple[Stage, Executor]
) -> None:
    look = kill_stock_at(Aim(delivery_stage), False, stage)
    places = [path.partition("/")[0] for path, name in look.outputs.items() if "stub" not in name]
    assert (places.count("lab"), places.count("tmp")) == (delivered, at_source)


def test_an_aimed_kill_stops_stock_in_the_removal_of_an_earlier_result(
    stage: tuple[Stage, Executor],
) -> None:
    look = kill_stock_at(Aim("name goes", count=2), True, stage)
    assert list(look.harm_to_files.values()).count("is gone") == 2
