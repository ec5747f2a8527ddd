"""The one rule for what a finished step leaves running."""

import json
import os
import sys

import pytest
from own_shared_memory import with_own_shared_memory
from support import RUN, ended, needs, shell, spared, terminated, tool, workflow

TEXT = {"glob": "out.txt", "loadContents": True, "outputEval": "$(self[0].contents)"}
OUT = {"out": {"type": "string", "outputBinding": TEXT}}
BUSY = f"{sys.executable} -c 'import time\nwhile time.process_time() < 1: pass'"
FOR_EVER = "while :; do {}; sleep 0.05; done &"

CACHED, NOT_CACHED, FAILS = "success", "", "permanentFail"
# The script, the grace period, and what becomes of the step. An hour's grace must not be used up.
CASES = {
    "holds an output": ("exec 3>out.txt; (sleep 1; echo whole >&3) &", "1h", CACHED),
    "renames": ("exec 3>part; (sleep 1; echo whole >&3; mv part out.txt) &", "1h", CACHED),
    "works first": (f"({BUSY}; echo whole >out.txt) &", "1h", CACHED),
    "idle": ("echo whole >out.txt; sleep 1000 &", "1h", CACHED),
    "idle with a log": ("echo whole >out.txt; sleep 1000 >server.log &", "0.5", CACHED),
    "loop": ("echo whole >out.txt; " + FOR_EVER.format(":"), "1", NOT_CACHED),
    "loop with a log": ("echo whole >out.txt; " + FOR_EVER.format("echo >>log"), "1", NOT_CACHED),
    "idle with an output": ("exec 3>out.txt; echo whole >&3; sleep 1000 &", "0.5", NOT_CACHED),
    "idle behind a link": (
        "ln -s a out.txt; exec 3>a; echo whole >&3; sleep 1000 &",
        "1",
        NOT_CACHED,
    ),
    "loop beside a writer": (
        f"({BUSY}; echo whole >out.txt) & " + FOR_EVER.format(":").replace("0.05", "0.1"),
        "10",
        NOT_CACHED,
    ),
    "writes when ended": (
        "echo whole >out.txt; mkfifo up; "
        "(trap 'echo half; exit' TERM; sleep 1000 & echo >up; wait) & read word <up",
        "1h",
        NOT_CACHED,
    ),
    "appends": ("touch out.txt; " + FOR_EVER.format("echo more >>out.txt"), "2", FAILS),
    "prints": ("touch out.txt; " + FOR_EVER.format("echo more"), "2", FAILS),
}


@pytest.mark.parametrize("case", CASES)
def test_what_becomes_of_the_step(trial, case):
    script, grace, expected = CASES[case]
    document = tool(trial, script, outputs=OUT, stdout="log.txt")
    argv = [*RUN, "--linger=0.5", f"--grace={grace}", "cwltool", "--cachedir=cache", document]
    outcome = ended(trial.start(argv), int(expected == FAILS))
    assert next(trial.directory.glob("cache/*.status")).read_text() == expected
    assert ("it is not cached" in outcome.stderr) == (expected == NOT_CACHED)
    if expected == FAILS:
        assert "had to be cut off" in outcome.stderr
    else:
        assert json.loads(outcome.stdout) == {"out": "whole\n"}


def test_cutting_off_a_writer_of_a_file_that_is_updated_in_place_fails_the_step(trial):
    needs = {
        "InplaceUpdateRequirement": {"inplaceUpdate": True},
        "InitialWorkDirRequirement": {"listing": [{"entry": "$(inputs.db)", "writable": True}]},
    }
    document = tool(trial, FOR_EVER.format("echo >>db"), inputs={"db": "File"}, requirements=needs)
    argv = [*RUN, "--linger=0.5", "--grace=2", "cwltool", document, "--db", trial.write("db", "")]
    assert "had to be cut off" in ended(trial.start(argv), 1).stderr


def test_the_twin_of_a_step_that_is_not_cached_does_not_remove_its_outputs(trial):
    script = f"echo ran >>{trial.mark}; exec 3>out.txt; sleep 1000 &"
    outputs = {"f": {"type": "File", "outputBinding": {"glob": "out.txt"}}}
    step = {"run": str(tool(trial, script, outputs=outputs)), "in": [], "out": ["f"]}
    document = workflow(trial, {"a": step, "b": step})
    for runs in (1, 2):
        ended(trial.start([*RUN, "--linger=0", "--grace=0.2", "cwltool", "--cachedir=c", document]))
        assert trial.mark.read_text() == "ran\n" * runs


def test_a_working_leftover_of_any_command_gets_its_time(trial):
    ended(shell(trial, f"({BUSY}; touch done) &", "--linger=0", "--grace=1h"))
    assert (trial.directory / "done").exists()


@pytest.mark.parametrize(
    ("script", "name"),
    [("tmux -S sock new -d 'sleep 1000'", "tmux: server"), ("screen -dm sleep 1000", "screen")],
)
def test_a_terminal_multiplexers_server_is_spared_and_named(trial, script, name):
    needs(script.split()[0])
    run = shell(trial, script, env={"SCREENDIR": str(trial.directory / "screens")})
    outcome = run.wait()
    assert outcome.status == 0, outcome.stderr
    assert f"left process {name}: a shared daemon" in outcome.stderr
    assert spared(trial) == [name]
    assert run.processes(name)


# The tracker closes its pipe, warns, and only then removes what is left.
SLOW_TO_TIDY_UP = """
import time, warnings
warnings.warn = lambda text, warn=warnings.warn: (time.sleep(1), warn(text))
"""


@pytest.mark.parametrize(("grace", "is_slow"), [("0", False), ("0.3", False), ("0", True)])
def test_pythons_resource_tracker_outlives_the_tool_and_removes_its_memory(trial, grace, is_slow):
    site = trial.mkdir("site")
    (site / "sitecustomize.py").write_text(SLOW_TO_TIDY_UP * is_slow)
    source = (
        "import os, signal; from multiprocessing import shared_memory as m; "
        f"os.environ.update(PYTHONPATH='{site}'); "
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); "
        "print(m.SharedMemory(create=True, size=1).name, flush=True); signal.pause()"
    )

    def check():
        run = trial.start([*RUN, f"--grace={grace}", sys.executable, "-c", source])
        path = f"/dev/shm/{run.wait_until(lambda: run.stdout, 'its name').strip()}"
        assert os.path.exists(path)
        assert "resource_tracker: There appear to be 1 leaked" in terminated(run).stderr
        assert not os.path.exists(path)

    with_own_shared_memory(check)
