"""Short ways to say what many tests do."""

import json
import shutil
import signal
import sys
import textwrap

from conformance.endings import status_after
from conformance.fixtures import unavailable

RUN = ["cwl-cleanup", "run"]
READY = 'touch "mark.ready.$$"'
STUBBORN = f"trap '' TERM INT HUP; sleep 1000 & {READY}; wait"
DAEMON = f"(setsid sleep 1000 &); sleep 1000 & {READY}; wait"


def shell(trial, script, *flags, **options):
    """A shell script under a keeper."""
    return trial.start([*RUN, *flags, "sh", "-c", script], **options)


def python(trial, source, *arguments, **options):
    script = trial.write("script.py", textwrap.dedent(source))
    return trial.start([sys.executable, script, *arguments], **options)


def tool(trial, script, name="tool.cwl", **fields):
    document = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
    return trial.write(
        name, json.dumps({**document, "baseCommand": ["sh", "-c", script], **fields})
    )


def workflow(trial, steps, **fields):
    document = {"cwlVersion": "v1.2", "class": "Workflow", "inputs": [], "outputs": []}
    return trial.write("w.cwl", json.dumps({**document, "steps": steps, **fields}))


def hint(**fields):
    return {
        "$namespaces": {"cleanup": "https://cwl-cleanup.invalid/hints#"},
        "hints": {"cleanup:Cleanup": fields},
    }


def ended(run, status=0):
    """The run exits with that status, and at that instant nothing of it is left."""
    outcome = run.wait()
    assert outcome.status == status, outcome.stderr
    assert not outcome.left, outcome.stderr
    return outcome


def terminated(run, number=signal.SIGTERM):
    run.signal(number)
    return ended(run, status_after(number))


def stand_in(trial, name, script, interpreter="/bin/sh"):
    """The environment in which that script is found for the command `name`."""
    path = trial.mkdir("bin") / name
    path.write_text(f"#!{interpreter}\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{trial.env['PATH']}"}


def no_engines(trial, but=None):
    """Keeps `reap` and `doctor` away from the machine's own Docker, Podman and Slurm.

    `but` names the one client that the test has pointed at the testbed.
    """
    stubs = trial.mkdir(f"only-{but}" if but else "no-engines")
    for name in {"docker", "podman", "squeue"} - {but}:
        if not (stubs / name).exists():
            (stubs / name).symlink_to(shutil.which("false"))
    return {"PATH": f"{stubs}:{trial.env['PATH']}"}


def command(trial, *words, status=0, env=None):
    return ended(trial.start(["cwl-cleanup", *words], env or no_engines(trial)), status)


def as_json(trial, *words, **options):
    return json.loads(command(trial, *words, "--json", **options).stdout)


def reports(trial):
    return [json.loads(path.read_text()) for path in sorted(trial.registry.glob("history/*.json"))]


def spared(trial, field="name"):
    """From the first report, without shared memory, which another test may make at any time."""
    return [each[field] for each in reports(trial)[0]["spared"] if "memory" not in each["kind"]]


def kill_all_of_ours(run, *also):
    """As the OOM killer might: the runner, its warden and every keeper, with no time to react."""
    ours = [
        p
        for p in run.processes()
        if p.pid == run.pid or p.name in ("cwl-cleanup", "cwl-warden", "cwl-keeper", *also)
    ]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in reversed(ours):
            run.signal_descendant(process, number)
    run.wait()
    wait_after_exit(run, lambda: not {p.pid for p in ours} & {p.pid for p in run.processes()})


def started(trial, script=DAEMON, *flags):
    """A shell script under a keeper, once it is ready."""
    count = len(list(trial.directory.glob("*.ready.*")))
    run = shell(trial, script, *flags)
    run.wait_ready(count + 1)
    return run


def orphaned(trial, count=1, *flags):
    """Runs whose runner, warden and keeper were killed together, each with its folder.

    All start before any is killed, because a new run would reap the others.
    """

    def start():
        before = set(trial.registry.glob("live/*"))
        run = started(trial, DAEMON, *flags)
        (folder,) = set(trial.registry.glob("live/*")) - before

        def is_sampled():
            seen = folder / "seen.json"
            listed = json.loads(seen.read_text())["steps"][0]["processes"] if seen.exists() else []
            return len({p.pid for p in run.processes("sleep")} & {pid for pid, _ in listed}) == 2

        run.wait_until(is_sampled, "a sample")
        return run, folder

    pairs = [start() for _ in range(count)]
    for run, _ in pairs:
        kill_all_of_ours(run)
        assert len(run.processes()) == 3
    return pairs


def wait_after_exit(run, probe, timeout=120):
    """`Run.wait_until` gives up when the command exits; this is for what outlives it."""
    for _ in range(timeout * 20):
        if result := probe():
            return result
        run.wait_empty(0.05) or signal.sigtimedwait([], 0.05)
    raise AssertionError(f"it never happened\n{run.stderr[-3000:]}")


def needs(*programs):
    """Skip the test, or in CI fail it, if one of these is not installed."""
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed: see conformance/testbed/install.sh")
