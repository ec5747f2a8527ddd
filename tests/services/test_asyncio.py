"""`async with Scope()`, and our signals beside asyncio's."""

import json
import signal

import pytest
from support import STUBBORN, ended, python, reports, tool

PRELUDE = """
        import asyncio, glob, json, signal, subprocess, sys, threading
        import cwl_cleanup
        from cwl_cleanup import Scope

        async def ready(count):
            while len(glob.glob("mark.ready.*")) < count:
                await asyncio.sleep(0.01)

        def threads():
            for thread in threading.enumerate():
                if thread is not threading.main_thread():
                    thread.join(10)
            return threading.active_count()

        def blocking(scope, script):
            return scope.spawn(["sh", "-c", script]).wait()

        async def serve(scope, script):
            async with scope:
                return await scope.run(blocking, scope, script)
"""


def test_the_loop_runs_during_the_grace_period_and_the_task_ends_after_the_proof(trial):
    """The tool exits only when the loop tells it to, so a loop that was blocked would hang."""
    source = """
        async def main():
            scope = Scope(grace="1h")
            task = asyncio.create_task(serve(scope, sys.argv[1]))
            await ready(1)
            task.cancel()
            await ready(2)
            task.cancel()
            await asyncio.sleep(0)
            assert not task.done()
            await asyncio.to_thread(lambda: open("go", "w").close())
            await asyncio.wait([task])
            assert task.cancelled()
            print(scope.report.cause.kind, scope.report.resources[0]["ended_by"], flush=True)
            await asyncio.to_thread(signal.pause)
        asyncio.run(main())
    """
    script = (
        "mkfifo go; trap 'touch mark.ready.2; cat go; exit' TERM; "
        "sleep 1000 & touch mark.ready.1; wait"
    )
    run = python(trial, PRELUDE + source, script)
    run.wait_until(lambda: run.stdout, "the task's end")
    assert run.stdout == "request notify\n"
    assert not run.processes("sleep") + run.processes("sh")


def test_a_cancelled_task_ends_its_cwltool_run(trial):
    source = """
        from cwltool.factory import Factory

        async def job():
            async with Scope(grace=0.2) as scope:
                await scope.run(Factory().make("tool.cwl"))

        async def main():
            task = asyncio.create_task(job())
            await ready(1)
            task.cancel()
            await asyncio.wait([task])
            print(task.cancelled())
        asyncio.run(main())
    """
    tool(trial, f"cd {trial.directory}; {STUBBORN}")
    assert ended(python(trial, PRELUDE + source)).stdout == "True\n"
    assert [step["state"] for step in reports(trial)[0]["steps"]] == ["cancelled"]


def test_a_cancel_while_the_scope_opens_leaves_nothing(trial):
    source = """
        async def main():
            scope = Scope()
            task = asyncio.create_task(serve(scope, "touch started"))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            print(task.cancelled(), bool(scope.report), threads())
        asyncio.run(main())
    """
    assert ended(python(trial, PRELUDE + source)).stdout == "True True 1\n"
    assert not (trial.directory / "started").exists()


def test_of_fifty_scopes_only_the_cancelled_one_ends(trial):
    source = """
        async def main():
            subprocess.run(["mkfifo", "go"], check=True)
            script = "exec 3<>go; touch mark.ready.$$; read line <&3"
            tasks = [asyncio.create_task(serve(Scope(), script)) for _ in range(50)]
            await ready(50)
            tasks[17].cancel()
            await asyncio.wait([tasks.pop(17)])
            assert not any(task.done() for task in tasks)
            with open("go", "w") as go:
                go.write("\\n" * 200)
            print(await asyncio.gather(*tasks))
        asyncio.run(main())
    """
    assert json.loads(ended(python(trial, PRELUDE + source)).stdout) == [0] * 49


def test_scopes_in_a_row_leak_nothing(trial):
    """`benchmarks/async_scopes.py` does this a thousand times, and measures the loop's pauses."""
    source = """
        import gc, psutil

        async def census(runs):
            for _ in range(runs):
                await serve(Scope(), "true")
            count = threads()
            gc.collect()
            me = psutil.Process()
            ours = [o for o in gc.get_objects() if "cwl_cleanup" in str(type(o).__module__)]
            return count, me.num_fds(), len(me.children()), len(ours)

        async def main():
            print(await census(3), await census(20), sep="\\n")
        asyncio.run(main())
    """
    before, after = ended(python(trial, PRELUDE + source)).stdout.splitlines()
    assert before == after


@pytest.mark.parametrize("first", ["ours", "asyncio"])
def test_both_sets_of_signal_handlers_work(trial, first):
    source = """
        from cwltool.factory import Factory

        async def main():
            if sys.argv[1] == "ours":
                cwl_cleanup.enable(grace="1h")
            heard = lambda: print("heard", flush=True)
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard)
            cwl_cleanup.enable(grace="1h")
            await asyncio.to_thread(Factory().make("tool.cwl"))
        asyncio.run(main())
    """
    script = "trap 'touch mark.ready.2' TERM; touch mark.ready.1; while :; do sleep 0.1; done"
    tool(trial, f"cd {trial.directory}; {script}")
    run = python(trial, PRELUDE + source, first)
    run.wait_ready()
    run.signal(signal.SIGUSR1)
    run.wait_until(lambda: "heard" in run.stdout, "asyncio's handler")
    run.signal(signal.SIGTERM)
    run.wait_ready(2)
    run.wait_until(lambda: run.signal(signal.SIGTERM) and run.exited(1), "the second signal")
    ended(run, 128 + signal.SIGTERM)
