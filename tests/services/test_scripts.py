"""Scripts that call a runner themselves."""

import signal

import pytest
from support import DAEMON, RUN, command, ended, hint, python, reports, shell, tool

FACTORY = "from cwltool.factory import Factory; Factory().make('tool.cwl')()"


def test_a_tool_outside_the_open_scope_is_warned_about_once(trial):
    source = """
        import concurrent.futures, cwl_cleanup
        from cwltool.factory import Factory
        tool = Factory().make("tool.cwl")
        with concurrent.futures.ThreadPoolExecutor() as threads:
            with cwl_cleanup.Scope():
                tool()
            tool()
            print("so far so good", flush=True, file=__import__("sys").stderr)
            with cwl_cleanup.Scope():
                threads.submit(tool).result()
                threads.submit(tool).result()
    """
    tool(trial, "true")
    before, after = ended(python(trial, source)).stderr.split("so far so good")
    assert "outside any scope" not in before
    assert after.count("outside any scope") == 1
    assert "scope.run" in after


@pytest.mark.parametrize("switch", ["1", "0"])
def test_the_variable_covers_the_factory(trial, switch):
    tool(trial, f"cd {trial.directory}; {DAEMON}")
    run = python(trial, FACTORY, env={"CWL_CLEANUP": switch})
    run.wait_ready()
    run.signal(signal.SIGKILL)
    run.wait()
    assert bool(run.wait_empty(30 if switch == "1" else 0)) == (switch == "0")


@pytest.mark.parametrize("start", ["command", "factory"])
def test_the_hint_draws_no_warning(trial, start):
    path = tool(trial, "true", **hint(grace=3))
    on = {"CWL_CLEANUP": "1"}
    run = (
        trial.start(["cwltool", path], on) if start == "command" else python(trial, FACTORY, env=on)
    )
    stderr = ended(run).stderr
    assert "undefined reference" not in stderr
    assert "Unknown hint" not in stderr


@pytest.mark.parametrize("runner", ["sh", "cwltool"])
@pytest.mark.parametrize(
    ("exit_by", "ending", "status"),
    [
        ("", "SIGTERM", 143),
        ("", "cancel", 143),
        ("", "SIGHUP", -1),
        ("signal", "SIGTERM", -15),
        ("signal", "cancel", -15),
        ("status", "SIGTERM", 143),
        ("status", "SIGHUP", 129),
    ],
)
def test_exit_by(trial, runner, exit_by, ending, status):
    if runner == "sh":
        run = shell(trial, DAEMON, *([f"--exit-by={exit_by}"] if exit_by else []))
    else:
        path = tool(trial, f"cd {trial.directory}; {DAEMON}")
        run = trial.start([*RUN, "cwltool", path], {"CWL_CLEANUP_EXIT_BY": exit_by})
    run.wait_ready()
    if ending == "cancel":
        command(trial, "cancel", "sh" if runner == "sh" else "tool.cwl")
    else:
        run.signal(signal.Signals[ending])
    ended(run, status)
    assert reports(trial)[-1]["exit_status"] == (status if status > 0 else 128 - status)


def test_a_command_that_dies_of_term_with_no_cancel_is_seen_to(trial):
    ended(shell(trial, "kill -TERM $$"), -signal.SIGTERM)
    ended(shell(trial, "kill -TERM $$", "--exit-by=status"), 143)


@pytest.mark.parametrize("caught", [False, True])
def test_cancelled_in_a_pool_ends_the_worker_and_loses_its_task(trial, caught):
    source = """
        import multiprocessing, sys, cwl_cleanup

        def job():
            try:
                with cwl_cleanup.Scope() as scope:
                    process = scope.spawn(["sleep", "1000"])
                    scope.cancel()
                    process.wait()
            except cwl_cleanup.Cancelled:
                if sys.argv[1] == "False":
                    raise
                return "cancelled"

        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                first = pool.apply_async(job)
                pool.apply(int)
                print(first.ready() and first.get())
    """
    printed = ended(python(trial, source, str(caught))).stdout
    assert printed == ("cancelled\n" if caught else "False\n")
