import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import READY, RUN, command, ended, python, reports, shell, terminated, tool

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -USR1 $$", -10)]
)
def test_the_exit_status_is_passed_on_in_silence(trial, script, status):
    outcome = ended(shell(trial, script), status)
    assert outcome.stdout + outcome.stderr == ""


def test_stdin_and_extra_descriptors_are_passed_on(trial):
    run = trial.start(["bash", "-c", "echo one | cwl-cleanup run cat - <(echo two); wait"])
    assert run.wait().stdout == "one\ntwo\n"


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_start(trial, program, status):
    assert f"cannot run {program}" in command(trial, "run", program, status=status).stderr


@pytest.mark.parametrize(
    ("argv", "env", "said"),
    [
        ([*RUN, "--grace", "-1", "cwltool"], {}, "--grace cannot be '-1': it takes a time"),
        ([*RUN, "--grace", "-5s", "cwltool"], {}, "--grace cannot be '-5s': it takes a time"),
        ([*RUN, "--signal=CHLD", "cwltool"], {}, "--signal cannot be 'CHLD'"),
        ([*RUN, "--report=/dev/stdout", "cwltool"], {}, "it takes the path of a plain file"),
        ([*RUN, "cwltool"], {"CWL_CLEANUP_SIGNAL": "NOPE"}, "CWL_CLEANUP_SIGNAL cannot be 'NOPE'"),
        (
            ["cwltool"],
            {"CWL_CLEANUP": "1", "CWL_CLEANUP_GRACE": "abc"},
            "CWL_CLEANUP_GRACE cannot be 'abc'",
        ),
        (["cwltool"], {"CWL_CLEANUP": "perhaps"}, "CWL_CLEANUP cannot be 'perhaps'"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_starts(trial, argv, env, said):
    outcome = ended(trial.start([*argv, tool(trial, f"touch {trial.mark}")], env), 2)
    assert said in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert not trial.mark.exists()


CALLS_MAIN = "import sys, cwltool.main; sys.exit(cwltool.main.main(sys.argv[1:]))"


@pytest.mark.parametrize(
    ("argv", "switch", "runs"),
    [
        (["cwltool"], None, 0),
        (["cwltool"], "off", 0),
        (["cwltool"], "yes", 1),
        ([sys.executable, "-m", "cwltool"], "1", 1),
        ([sys.executable, "-c", CALLS_MAIN], "1", 1),
        ([*RUN, "cwltool"], "1", 1),
        ([*RUN, sys.executable, "-m", "cwltool"], None, 1),
        ([*RUN, "nice", "cwltool"], None, 2),
    ],
)
def test_when_the_plugin_is_on(trial, argv, switch, runs):
    outcome = ended(
        trial.start([*argv, tool(trial, "cat /proc/$PPID/comm")], {"CWL_CLEANUP": switch})
    )
    assert ("cwl-keeper" in outcome.stderr.splitlines()) == bool(runs)
    assert len(reports(trial)) == runs


def test_installed_but_not_enabled_nothing_is_imported(trial):
    source = (
        "import sys, cwltool.main; print([name for name in sys.modules if 'cwl_cleanup' in name])"
    )
    assert ended(python(trial, source)).stdout == "[]\n"


def test_the_hook_may_run_twice(trial):
    source = "import cwl_cleanup.startup as hook, time; hook.activate(); time.sleep(1000)"
    env = {"CWL_CLEANUP": "1", "CWL_CLEANUP_TIMEOUT": "0.1"}
    ended(trial.start([sys.executable, trial.write("cwltool", source)], env), 124)
    assert len(reports(trial)) == 1


@pytest.mark.parametrize("before", [[], ["nice"]])
def test_a_runner_without_the_plugin_is_said_to_be_so_and_still_kept(trial, before):
    runner = trial.mkdir("elsewhere") / "cwltool"
    runner.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\nsetsid sleep 1000 & {READY}; wait\n'
    )
    runner.chmod(0o755)
    run = trial.start([*RUN, *before, runner])
    run.wait_ready()
    stderr = terminated(run).stderr
    assert "lacks the plugin" in stderr
    assert "pip install" in stderr
    assert stderr.rstrip().endswith("containers and batch jobs were not tracked")


def test_report_writes_the_same_json_as_the_history(trial):
    run = shell(trial, f"{READY}; exec sleep 1000", "--report=ended.json")
    run.wait_ready()
    run.signal(9)
    assert not run.wait_empty()
    assert [json.loads((trial.directory / "ended.json").read_text())] == reports(trial)
    assert reports(trial)[0]["cause"]["kind"] == "runner-died"


@pytest.mark.parametrize("name", ["run", "ps", "cancel", "reap", "report", "prune", "doctor"])
def test_help_has_examples(trial, name):
    assert f"examples:\n  cwl-cleanup {name}" in command(trial, name, "--help").stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_works_hook_included(trial, source):
    def call(*argv):
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)

    venv = trial.directory / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    target = f"git+file://{ROOT}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", trial.tmp, ROOT)
        target = next(trial.tmp.glob("*.whl"))
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    call(*pip, "--python", venv / "bin/python", "install", "--no-deps", target)
    # Borrow the dependencies. Python runs no .pth file in a directory that a .pth file names.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(libraries))
    runner = venv / "bin/cwltool"
    runner.write_text(
        f"#!{venv}/bin/python\nimport sys, cwltool.main\nsys.exit(cwltool.main.run())\n"
    )
    runner.chmod(0o755)
    for launch in (["env", "CWL_CLEANUP=1"], [venv / "bin/cwl-cleanup", "run"], RUN):
        run = trial.start([*launch, runner, trial.case("js-loop"), "--mark=x"])
        run.wait_busy(cpu=0.5)
        assert str(venv) in run.processes("cwl-warden")[0].command
        terminated(run)


def test_a_signal_to_a_wrapper_script_cancels_the_runner_behind_it(trial):
    wrapper = trial.mkdir("elsewhere") / "cwltool"
    wrapper.write_text(f'#!/bin/sh\n{Path(sys.executable).parent}/cwltool "$@"\nexit $?\n')
    wrapper.chmod(0o755)
    run = trial.start([*RUN, wrapper, tool(trial, f"touch {trial.mark}.ready.1; sleep 1000")])
    run.wait_ready()
    assert "lacks the plugin" not in terminated(run).stderr


def test_a_call_of_the_runners_main_returns_an_exit_code_when_it_is_cancelled(trial):
    argv = [sys.executable, "-c", CALLS_MAIN, tool(trial, "sleep 1000")]
    outcome = ended(trial.start(argv, {"CWL_CLEANUP": "1", "CWL_CLEANUP_TIMEOUT": "1"}), 124)
    assert "Traceback" not in outcome.stderr


def test_usr1_is_passed_on(trial):
    run = shell(trial, f"trap 'exit 7' USR1; {READY}; while :; do sleep 0.05; done")
    run.wait_ready()

    def is_caught():
        caught = Path(f"/proc/{run.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
        return int(caught, 16) >> (signal.SIGUSR1 - 1) & 1

    run.wait_until(is_caught, "its handler")
    run.signal(signal.SIGUSR1)
    ended(run, 7)


@pytest.mark.parametrize(
    "line",
    [
        "cwl-cleanup run touch {mark} <&- >&-",
        "cwl-cleanup run touch {mark} <&- >&- 2>&-",
        "cwl-cleanup ps >&- && touch {mark}",
        "mkdir gone; cd gone; rmdir ../gone; cwl-cleanup run touch {mark}",
    ],
)
def test_closed_streams_and_a_deleted_directory(trial, line):
    assert ended(trial.start(["sh", "-c", line.format(mark=trial.mark)])).stderr == ""
    assert trial.mark.exists()


@pytest.mark.parametrize("before", [[], ["nice", "-n", "5"]])
def test_an_operand_with_a_runners_name_is_not_run(trial, before):
    trial.write("cwltool", f"#!/bin/sh\ntouch {trial.mark}\n").chmod(0o755)
    assert ended(trial.start([*RUN, *before, "wc", "./cwltool"])).stderr == ""
    assert not trial.mark.exists()


@pytest.mark.parametrize("launch", [[*RUN, "cwltool"], ["env", "CWL_CLEANUP=1", "cwltool"]])
def test_too_few_descriptors_for_a_warden_is_a_clear_refusal(trial, launch):
    outcome = ended(trial.start([*launch, tool(trial, f"touch {trial.mark}")], max_files=11), 2)
    assert "raise the limit on open files (ulimit -n)" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert not trial.mark.exists()
