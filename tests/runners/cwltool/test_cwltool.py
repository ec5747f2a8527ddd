"""The cases that the leak matrix leaves out, on the real cwltool."""

import fcntl
import json
import signal
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from support import RUN, ended, reports, stand_in, terminated, tool, workflow

from cwl_cleanup.runners.cwltool import outputs

CWLTOOL = [*RUN, "cwltool"]
PARALLEL = ["--parallel", "--parallel-max=2"]
OUT = {
    "out": {
        "type": "string",
        "outputBinding": {
            "glob": "out.txt",
            "loadContents": True,
            "outputEval": "$(self[0].contents)",
        },
    }
}


def test_a_clean_run_is_the_same_as_on_stock(trial):
    script = (
        "(env | grep -vE '^(HOME|TMPDIR|PWD)=' | sort; umask; "
        "ulimit -a | grep -v ^locks; cat; grep ^Sig[IB] /proc/self/status) >out.txt"
    )
    arguments = ["--quiet", "--preserve-entire-environment", tool(trial, script, outputs=OUT)]
    stock, ours = (ended(trial.start([*runner, *arguments])) for runner in (["cwltool"], CWLTOOL))
    assert (ours.stdout, ours.stderr) == (stock.stdout, stock.stderr)


def test_parallel_steps_end_and_the_queued_one_never_starts(trial):
    run = trial.start([*CWLTOOL, *PARALLEL, trial.case("two-sleepers")])
    run.wait_line("ready a")
    run.wait_line("ready b")
    outcome = terminated(run)
    assert "ready c" not in outcome.stderr.splitlines()
    assert "Traceback" not in outcome.stderr
    assert "waiting up to 10 s for 2 steps" in outcome.stderr


def test_two_parallel_jobs_with_one_cache_key_both_finish(trial):
    outcome = ended(
        trial.start([*CWLTOOL, *PARALLEL, "--cachedir=cache", trial.case("cache-twins")])
    )
    assert outcome.stderr.count("Using cached output") == 1


def test_an_exception_in_the_parallel_loop_ends_the_siblings(trial):
    step = {"in": [], "out": []}
    inner = {"class": "CommandLineTool", "inputs": [], "outputs": []}
    steps = {
        "sleeper": {**step, "run": {**inner, "baseCommand": ["sleep", "1000"]}},
        "broken": {
            **step,
            "run": {
                **inner,
                "baseCommand": "true",
                "requirements": {
                    "InitialWorkDirRequirement": {
                        "listing": [
                            {"entryname": "a", "entry": "x"},
                            {"entryname": "a/b", "entry": "x"},
                        ]
                    }
                },
            },
        },
    }
    assert (
        "Workflow error"
        in ended(trial.start([*CWLTOOL, *PARALLEL, workflow(trial, steps)]), 1).stderr
    )


def test_a_step_that_exits_0_at_its_time_limit_fails_and_is_not_cached(trial):
    for _ in range(2):
        outcome = ended(
            trial.start([*CWLTOOL, "--cachedir=cache", trial.case("timelimit-exit-zero")]), 1
        )
        assert "exceeded its time limit of 2 seconds" in outcome.stderr


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_step_is_not_cached_whatever_its_success_codes(trial, ending):
    script = (
        f"echo partial >out.txt; [ -e {trial.mark}.go ] || "
        f"{{ touch {trial.mark}.ready.1; sleep 1000; }}; echo whole >out.txt"
    )
    argv = [
        *CWLTOOL,
        "--cachedir=cache",
        tool(trial, script, outputs=OUT, successCodes=[0, -15, 143]),
    ]
    go = trial.write("mark.go", "")
    ended(trial.start(argv))
    go.unlink()
    for directory in trial.directory.glob("cache/*/out.txt"):  # its "success" file stays behind
        directory.unlink()
        directory.parent.rmdir()
    run = trial.start(argv)
    run.wait_ready()
    run.signal(ending)
    assert not run.wait_empty()
    go.touch()
    assert json.loads(ended(trial.start(argv)).stdout) == {"out": "whole\n"}


def locks_once_it_waits(run):
    """The run's lines in /proc/locks, when one of them is a wait."""

    def probe():
        with open("/proc/locks") as locks:
            mine = [line for line in locks if f" {run.pid} " in line]
        return mine if any("->" in line for line in mine) else None

    return run.wait_until(probe, "a wait for the lock")


def test_a_cancel_reaches_a_run_that_waits_for_anothers_cache_lock(trial):
    argv = [*CWLTOOL, "--cachedir=cache", tool(trial, "true")]
    ended(trial.start(argv))
    with next(trial.directory.glob("cache/*.status")).open() as status:
        fcntl.flock(status, fcntl.LOCK_EX)
        run = trial.start(argv)
        locks_once_it_waits(run)
        terminated(run)


def test_fail_fast_ends_the_sibling_and_drops_the_queue(trial):
    case = trial.write(
        "case.cwl", trial.case("failing-sibling").read_text().replace("sleep 8", "sleep 1000")
    )
    outcome = ended(trial.start([*RUN, "--fail-fast", "cwltool", *PARALLEL, case]), 1)
    assert "started third" not in outcome.stderr.splitlines()
    assert reports(trial)[0]["cause"]["kind"] == "fail-fast"


def test_outputs_are_collected_only_when_the_tree_is_empty(trial):
    outcome = ended(trial.start([*CWLTOOL, "--quiet", trial.case("late-writer")]))
    assert (json.loads(outcome.stdout), outcome.stderr) == ({"text": "complete\n"}, "")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_tool_behind_a_software_requirement_script(trial, ending):
    pytest.importorskip("galaxy.tool_util")
    resolvers = trial.write(
        "resolvers.yml", f"- {{type: galaxy_packages, base_path: {trial.directory}}}"
    )
    (trial.directory / "thing/1.0").mkdir(parents=True)
    trial.write("thing/1.0/env.sh", "export THING=resolved\n")
    hints = {"SoftwareRequirement": {"packages": {"thing": {"version": ["1.0"]}}}}
    script = f'setsid sleep 1000 & touch "{trial.mark}.ready.$THING"; wait'
    run = trial.start(
        [
            *CWLTOOL,
            f"--beta-dependency-resolvers-configuration={resolvers}",
            tool(trial, script, hints=hints),
        ]
    )
    run.wait_ready()
    assert run.marks()[0].suffix == ".resolved"
    run.signal(ending)
    assert not run.wait_empty()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_image_pull_is_ended(trial, ending):
    # A stand-in: the real engine cannot be made to hang in a pull on demand.
    hangs = f'[ "$1" = pull ] || exit 1\ntouch {trial.mark}.ready.1; sleep 1000'
    document = tool(trial, "true", requirements={"DockerRequirement": {"dockerPull": "absent"}})
    run = trial.start([*CWLTOOL, document], stand_in(trial, "docker", hangs))
    run.wait_ready()
    run.signal(ending)
    assert not run.wait_empty()


def test_the_memory_line_stays(trial):
    hog = f"{sys.executable} -c \"import time; x = b'x' * 100 * 2**20; time.sleep(2.5)\""
    stderr = ended(trial.start([*CWLTOOL, tool(trial, hog)])).stderr
    assert 100 <= int(stderr.partition("Max memory used: ")[2].partition("MiB")[0]) < 150


@pytest.mark.parametrize(
    ("port", "patterns"),
    [
        ({"outputBinding": {"glob": ["./a/", "$(inputs.x).txt"]}}, ["*.txt", "a"]),
        ({"outputBinding": {"glob": "$(runtime.outdir)/a"}}, ["*a"]),
        ({"outputBinding": {"glob": "${ return 'a'; }\n"}}, ["*"]),
        ({"outputBinding": {"glob": "."}}, ["*"]),
        ({"outputBinding": {"outputEval": "$(1)"}}, ["*"]),
        ({"outputBinding": {"glob": "a"}, "secondaryFiles": [{"pattern": "^.i"}]}, ["*", "a"]),
        ({"type": ["null", {"fields": [{"outputBinding": {"glob": "a"}}]}]}, ["a"]),
    ],
)
def test_the_patterns_cover_whatever_an_output_may_be(port, patterns):
    job = SimpleNamespace(collect_outputs=partial(print, [port]), stdout=None, stderr=None)
    job.inplace_update = False
    assert outputs.describe(job)["patterns"] == patterns


def test_the_time_limit_is_on_the_tool_and_not_on_its_leftovers(trial):
    document = tool(trial, "sleep 1000 &", requirements={"ToolTimeLimit": {"timelimit": 2}})
    assert "time limit" not in ended(trial.start([*RUN, "--linger=3", "cwltool", document])).stderr


def test_a_parallel_run_finishes_its_own_steps_before_it_waits_for_anothers_lock(trial):
    def cached(*words):
        echo = tool(trial, "true", inputs={"word": {"type": "string", "inputBinding": {}}})
        step = {"run": str(echo), "scatter": "word", "in": {"word": {"default": words}}, "out": []}
        document = workflow(trial, {"each": step}, requirements={"ScatterFeatureRequirement": {}})
        return trial.start([*CWLTOOL, *PARALLEL, "--cachedir=cache", document])

    ended(cached("theirs"))
    (theirs,) = trial.directory.glob("cache/*.status")
    with theirs.open() as status:
        fcntl.flock(status, fcntl.LOCK_EX)
        run = cached("ours", "theirs")
        assert len(locks_once_it_waits(run)) == 1
    ended(run)


@pytest.mark.parametrize("fault", ["valueFrom", "arguments"])
def test_fail_fast_sees_a_step_that_fails_before_it_starts(trial, fault):
    saves = f"trap 'touch saved; exit' TERM; sleep 1000 & touch {trial.mark}; wait"
    gate = f"until [ -e {trial.mark} ]; do sleep 0.05; done; touch out.txt"
    throws = "${ throw 'no'; }"
    broken = tool(
        trial, "true", "c.cwl", inputs={"x": "string"}, arguments=[throws] * (fault == "arguments")
    )
    source = {"source": "gate/out"} | ({"valueFrom": throws} if fault == "valueFrom" else {})
    steps = {
        "saves": {"run": str(tool(trial, saves, "a.cwl")), "in": [], "out": []},
        "gate": {"run": str(tool(trial, gate, "b.cwl", outputs=OUT)), "in": [], "out": ["out"]},
        "broken": {"run": str(broken), "in": {"x": source}, "out": []},
    }
    needs = {"InlineJavascriptRequirement": {}, "StepInputExpressionRequirement": {}}
    document = workflow(trial, steps, requirements=needs)
    outcome = ended(trial.start([*RUN, "--fail-fast", "cwltool", *PARALLEL, document]), 1)
    (report,) = reports(trial)
    assert report["cause"]["detail"] == "step broken failed, and fail_fast is on"
    assert report["cause"]["at"] <= report["resources"][0]["events"][0]["at"]
    (saved,) = trial.tmp.glob("*/saved")
    assert f"kept the unfinished outputs in {saved.parent}" in outcome.stderr


def test_an_output_behind_a_linked_directory_that_is_cut_off_fails_the_step(trial):
    script = "mkdir data; ln -s data latest; while :; do echo >>data/a; sleep 0.05; done &"
    out = {"out": {"type": "File", "outputBinding": {"glob": "latest/a"}}}
    run = trial.start(
        [*RUN, "--linger=1", "--grace=1", "cwltool", tool(trial, script, outputs=out)]
    )
    assert "had to be cut off" in ended(run, 1).stderr
