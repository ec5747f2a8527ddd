"""Job control, under an interactive shell in a real pty."""

import sys
import termios

import pytest
from support import reports, tool


def test_ctrl_z_stops_the_tool_and_fg_resumes_it(trial, terminal):
    terminal.type(f"cwl-cleanup run cwltool --quiet {trial.case('ticker')}\n")
    terminal.expect("^tick 1$")
    terminal.type("\x1a")
    terminal.expect("Stopped.*\n@ ")
    terminal.run.wait_until(lambda: "T" in terminal.tool_states(), "a stopped tool")
    terminal.type("fg\n")
    terminal.expect("^tick 10$")
    assert terminal.status() == 0


def test_a_tool_can_prompt_on_the_terminal(trial, terminal):
    terminal.type(f"CWL_CLEANUP=1 cwltool --quiet {trial.case('reads-tty')}\n")
    terminal.expect(r"word\? ")
    terminal.type("hello\n")
    terminal.expect("heard hello")
    assert terminal.status() == 0


def test_ctrl_c_at_a_tools_prompt_cancels_and_restores_the_modes(trial, terminal):
    script = (
        "trap 'exit 0' INT TERM; stty -echo </dev/tty; echo pass''word: >&2; read word </dev/tty"
    )
    # Bash itself restores the modes after a command that a signal killed, so look before it does.
    terminal.type(
        f"sh -c 'trap : INT; cwl-cleanup run cwltool --quiet {tool(trial, script)}; "
        "echo rc=$?; read x'\n"
    )
    terminal.expect("password:")
    assert not termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    terminal.type("\x03")
    terminal.expect("rc=130")
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO


def test_ctrl_z_at_a_tools_prompt_stops_the_whole_job(trial, terminal):
    terminal.type('cwl-cleanup run sh -c \'read a; echo "got $a"; read b; echo "got $b"\'\n')
    terminal.run.wait_until(lambda: terminal.run.processes("sh"), "the tool")
    terminal.type("one\n")
    terminal.expect("got one")
    terminal.type("\x1a")
    terminal.expect("Stopped.*\n@ ")
    terminal.type("fg\n")
    terminal.expect("read b.*\n")
    terminal.type("two\n")
    terminal.expect("got two")
    assert terminal.status() == 0


def test_ctrl_c_ends_parallel_steps(trial, terminal):
    terminal.type(
        "cwl-cleanup run cwltool --quiet --parallel "
        f"--parallel-max 2 {trial.case('two-sleepers')}\n"
    )
    terminal.expect("^ready [ab]\n(.*\n)*ready [ab]$")
    terminal.type("\x03")
    assert "ready c" not in terminal.expect("nothing is left")
    assert terminal.status() == 130


def test_cancel_shows_progress_and_ps_honours_no_color(trial, terminal):
    run = trial.start(
        [
            "cwl-cleanup",
            "run",
            "--grace=2",
            "sh",
            "-c",
            "trap '' TERM; touch mark.ready.1; sleep 1000",
        ]
    )
    run.wait_ready()
    for variables, is_coloured in (("NO_COLOR=", True), ("NO_COLOR=1", False)):
        terminal.type(f"TERM=xterm {variables} cwl-cleanup ps\n")
        assert ("\x1b[" in terminal.expect("sleep 1000(.*\n)*@ ")) == is_coloured
    terminal.type("TERM=xterm cwl-cleanup cancel sh\n")
    terminal.expect(r"waiting for 1 step \(sh\); KILL in")
    terminal.expect("nothing is left")
    assert terminal.status() == 0


def test_a_prompt_behind_a_parent_that_never_stops(trial, terminal):
    prompt = """sh -c 'echo wo""rd?; read a; echo "got $a"'"""
    terminal.type(f"cwl-cleanup run timeout --foreground 1000 {prompt}\n")
    terminal.expect(r"word\?")
    terminal.type("one\n")
    terminal.expect("got one")
    assert terminal.status() == 0


def test_on_the_portable_back_end_a_keeper_that_lends_is_no_part_of_its_step(trial, terminal):
    script = """'read a; sleep 0.6; echo "got $a"'"""  # long enough for the keeper to look
    terminal.type(f"_CWL_CLEANUP_FORCE=portable cwl-cleanup run sh -c {script}\n")
    terminal.run.wait_until(lambda: terminal.run.processes("sh"), "the tool")
    terminal.type("one\n")
    terminal.expect("got one")
    assert terminal.status() == 0


USES_TERMINAL = """
import signal, sys, termios
handler = signal.SIG_IGN if sys.argv[1] == "ignores" else lambda *_: sys.exit(9)
for number in (signal.SIGTTIN, signal.SIGTTOU):
    signal.signal(number, handler)
with open("/dev/tty", "rb+", buffering=0) as tty:
    termios.tcsetattr(tty, termios.TCSANOW, termios.tcgetattr(tty))
    tty.write(b"word? ")
    tty.write(b"heard " + tty.readline())
"""


@pytest.mark.parametrize("how", ["ignores", "catches"])
def test_a_tool_that_never_stops_for_the_terminal_can_use_it(trial, terminal, how):
    document = tool(trial, f"exec {sys.executable} {trial.write('t.py', USES_TERMINAL)} {how}")
    terminal.type(f"cwl-cleanup run cwltool --quiet {document}\n")
    terminal.expect(r"word\? ")
    terminal.type("hello\n")
    terminal.expect("heard hello")
    assert terminal.status() == 0


SPAWNS = """
import subprocess, sys, cwl_cleanup
cwl_cleanup.enable()
with cwl_cleanup.Scope() as scope:
    sys.exit(scope.spawn(sys.argv[1:], stdin=None).wait())
"""


def test_a_process_with_a_group_of_its_own_is_lent_the_terminal_when_it_stops(trial, terminal):
    prompt = """timeout --foreground 1000 sh -c 'echo wo""rd?; read a; echo "got $a"; read b'"""
    terminal.type(f"{sys.executable} {trial.write('spawns.py', SPAWNS)} {prompt}\n")
    terminal.expect(r"word\?")
    terminal.type("one\n")
    terminal.expect("got one")
    terminal.type("\x03")
    terminal.expect("Cancelled: received SIGINT")
    assert terminal.status() == 1


def test_killing_the_whole_job_at_a_terminal_leaves_nothing(trial, terminal):
    terminal.type("cwl-cleanup run sh -c '(setsid sleep 1000 &); touch m.ready.1; sleep 1000' &\n")
    terminal.run.wait_ready()
    terminal.type("kill -KILL %1\n")
    terminal.run.wait_until(lambda: len(terminal.run.processes()) == 1, "an empty tree")
    assert reports(trial)[0]["unconfirmed"] == []
