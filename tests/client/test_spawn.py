"""A process started by a keeper cannot tell the difference."""

import errno
import os
import signal
import subprocess
import sys

import pytest
from support import RUN, ended, python, wait_after_exit

from cwl_cleanup import Scope

DESCRIBE = (
    "umask; grep -v locks /proc/self/limits; "
    "grep -E '^(Sig(Ign|Blk)|Cpus_allowed:)' /proc/self/status; "
    "nice; pwd; ls /proc/self/fd; ps -o sid= -p $$"
)


def test_a_reused_keeper_passes_on_the_runners_present_state(trial):
    source = """
        import os, resource, signal, subprocess, sys, cwl_cleanup
        def compare():
            argv = ["bash", "-c", sys.argv[1]]
            ours = scope.spawn(argv, stdout=subprocess.PIPE).communicate()[0]
            assert ours == subprocess.check_output(argv), ours.decode()
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        with cwl_cleanup.Scope() as scope:
            compare()
            os.umask(0o027)
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.signal(signal.SIGUSR2, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os.nice(2)
            os.chdir("tmp")
            compare()
    """
    ended(python(trial, source, DESCRIBE))


def test_the_environment_is_exact_even_in_the_c_locale(trial):
    bare = ["env", "-i", f"PATH={trial.env['PATH']}", f"CWL_CLEANUP_DIR={trial.registry}", "A=é"]
    assert (
        ended(trial.start([*bare, *RUN, "env"])).stdout == ended(trial.start([*bare, "env"])).stdout
    )


def test_odd_bytes_and_a_huge_argv_arrive_whole():
    words = [b"\xff\xfe", "é", "", *["x" * 100_000] * 6]
    with Scope() as scope:
        output, _ = scope.spawn(["printf", "%s\\0", *words], stdout=subprocess.PIPE).communicate()
    assert output.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


def test_the_tools_own_path_is_searched(tmp_path):
    (tmp_path / "mine").write_text("#!/bin/sh\nexit 7\n")
    (tmp_path / "mine").chmod(0o755)
    with Scope() as scope:
        assert scope.spawn(["mine"], env={"PATH": str(tmp_path)}).wait() == 7


@pytest.mark.parametrize(
    ("argv", "options", "number"),
    [
        (["no-such-program"], {}, errno.ENOENT),
        (["/etc/passwd"], {}, errno.EACCES),
        (["true"], {"cwd": "/no/such/place"}, errno.ENOENT),
        (["true", "x" * 200_000], {}, errno.E2BIG),
    ],
)
def test_exec_errors_are_the_same(argv, options, number):
    with pytest.raises(OSError) as stock:
        subprocess.Popen(argv, **options)
    with Scope() as scope:
        with pytest.raises(type(stock.value)) as ours:
            scope.spawn(argv, **options)
        assert scope.spawn(["true"]).wait() == 0
    assert (ours.value.errno, str(ours.value)) == (number, str(stock.value))


def test_the_pid_and_the_signal_status_are_real():
    with Scope() as scope:
        process = scope.spawn(["sh", "-c", "echo $$; kill -PIPE $$"], stdout=subprocess.PIPE)
        assert int(process.communicate()[0]) == process.pid
        assert process.returncode == -signal.SIGPIPE


def test_a_tool_may_start_a_session():
    with Scope() as scope:
        assert scope.spawn(["setsid", "sh", "-c", "exit 7"]).wait() == 7
        assert scope.spawn([sys.executable, "-c", "import os; os.setsid()"]).wait() == 0


def test_stdin_is_closed():
    with Scope() as scope:
        assert scope.spawn(["cat"], stdout=subprocess.PIPE).communicate()[0] == b""


def test_cpu_time_is_credited_to_the_runner():
    before = sum(os.times()[2:4])
    with Scope() as scope:
        scope.spawn(
            [sys.executable, "-c", "import time\nwhile time.process_time() < 0.8: pass"]
        ).wait()
    assert sum(os.times()[2:4]) - before >= 0.75


def test_descriptors_above_1023(trial):
    source = """
        import os, resource, cwl_cleanup
        from cwl_utils.sandboxjs import get_js_engine
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, hard))
        held = [os.dup(0) for _ in range(1100)]
        with cwl_cleanup.Scope() as scope:
            print(scope.spawn(["true"]).wait(), get_js_engine().eval("(1 + 1)"))
    """
    assert ended(python(trial, source)).stdout == "0 2\n"


def test_running_out_of_descriptors_is_an_error_and_no_leak(trial):
    source = """
        import errno, cwl_cleanup
        with cwl_cleanup.Scope() as scope:
            try:
                for _ in range(100):
                    scope.spawn(["sh", "-c", "setsid sleep 1000 & exec sleep 1000"])
            except OSError as error:
                print(errno.errorcode[error.errno])
        print(scope.report.unconfirmed)
    """
    assert ended(python(trial, source, max_files=40)).stdout == "EMFILE\n[]\n"


def test_no_keeper_holds_the_runners_output():
    with subprocess.Popen(
        [sys.executable, "-m", "cwl_cleanup", "run", "sh", "-c", "echo $PPID; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as runner:
        keeper = int(runner.stdout.readline())
        runner.stdin.write(b"the keeper has had time to close its copies\n")
        runner.stdin.flush()
        runner.stdout.readline()
        pipe = os.readlink(f"/proc/{runner.pid}/fd/1")

        def holds(pid):
            return any(
                os.path.realpath(f"/proc/{pid}/fd/{fd}").endswith(pipe)
                for fd in os.listdir(f"/proc/{pid}/fd")
            )

        with open(f"/proc/{keeper}/stat") as stat:
            warden = int(stat.read().split()[3])
        while holds(keeper) or holds(warden):  # the test's time limit is the failure
            os.sched_yield()
        assert holds(runner.pid)


@pytest.mark.parametrize("forced", ["", "no-pidfd"])
def test_a_forked_child_does_not_hide_the_runners_death(trial, forced):
    source = """
        import os, signal, cwl_cleanup
        with cwl_cleanup.Scope() as scope:
            scope.spawn(["sleep", "1000"])
            if os.fork() == 0:
                open("mark.ready.1", "w").close()
            signal.pause()
    """
    run = python(trial, source, env={"_CWL_CLEANUP_FORCE": forced})
    run.wait_ready()
    run.signal(signal.SIGKILL)
    wait_after_exit(run, lambda: len(run.processes()) == 1)
