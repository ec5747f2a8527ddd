"""Has an earlier release write the files in `recorded/COMMIT/`. From the repository's root:

    PYTHONPATH=.:tests python tests/compatibility/record.py COMMIT [SCENARIO ...]

Ids and times differ each time. There is no need to run it unless a release or a scenario is added.
"""

import base64
import io
import json
import os
import pickle
import re
import signal
import sys
import tempfile
from pathlib import Path

import recordings
import releases
import scenarios
from scenarios import entries, mentions, read_files, read_shared
from support import command, ended, kill_all_of_ours, python, wait_after_exit

from conformance.harness import Trial


def container_step(trial, env):
    run = scenarios.container_step(trial, env)
    kill_all_of_ours(run)
    (entry,), (container,) = entries(trial), read_files(trial.directory / "containers").values()
    return {"entry": entry, "container": container}


def adopted_containers(trial, env):
    """A cancel that is cut short while the engine hangs, with one container proved and one not."""
    source = """
        import cwl_cleanup
        with cwl_cleanup.Scope(name="adopting") as scope:
            scope.spawn(["docker", "run", "--name=proved", "--cidfile=cid", "an-image"])
            scope.spawn(["docker", "run", "--name=unproved", "an-image"]).wait()
    """
    run = python(trial, source, env=env)
    run.wait_ready(2)
    trial.write("engine-hangs", "")
    trial.start(["cwl-cleanup", "cancel", "--grace=60", "adopting"], env)
    for text in ('"unjudged": null', '"since"'):
        run.wait_until(lambda text=text: mentions(trial, "keeper-*.json", text), text)
    kill_all_of_ours(run)
    return {"entry": entries(trial)[0], "containers": read_files(trial.directory / "containers")}


def local_toil(trial, env):
    run = scenarios.toil_leader(trial, env)
    run.wait_ready()
    leader, job = entries(trial)
    names = {"leader": "cwl-cleanup.leader", "worker": f"cwl-cleanup.{leader['run.json']['id']}.1"}
    running = {writer: read_shared(trial, name) for writer, name in names.items()}
    command(trial, "cancel", "./store", env=env)
    ended(run, -signal.SIGTERM)
    cancelled = {writer: read_shared(trial, name) for writer, name in names.items()}
    return {
        "leader": leader,
        "job": job,
        "job_store": {"running": running, "cancelled": cancelled},
        "history": read_files(trial.registry / "history"),
    }


def slurm_toil(trial, env):
    gate = trial.write("submit-waits", "")
    run = scenarios.slurm_leader(trial, env)
    (submitting,) = entries(trial)
    receipt = Path(recordings.resources(submitting, "batch-job")[0]["receipt"])
    receipts = {"cut_short": receipt.read_text()}
    run.signal(signal.SIGSTOP)  # A running leader would remove the receipt before we read it.
    gate.unlink()
    run.wait_until(lambda: "finished" in receipt.read_text(), "a whole receipt")
    receipts["whole"] = receipt.read_text()
    run.signal(signal.SIGCONT)
    argv = scenarios.queued_command(trial, run)
    kill_all_of_ours(run)
    (queued,) = entries(trial)
    command(trial, "reap", "--grace=0", status=3, env={**env, "SLURM_CLUSTERS": "another"})
    return {
        "submitting": submitting,
        "receipts": receipts,
        "queued": queued,
        "settled": entries(trial)[0],
        "history": read_files(trial.registry / "history"),
        # The contexts before ours are Toil's own, and suit only the Toil that pickled them.
        "command": [os.path.basename(argv[0]), *argv[1:4]],
        "context": unpickled(argv[-1]),
    }


def unpickled(argument):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("builtins", "eval")
            return lambda source, names: {
                "source": source,
                **{name: json.loads(text) for name, text in names.items()},
            }

    context = Reader(io.BytesIO(base64.b64decode(argument))).load()
    assert recordings.context_argument(context) == argument, "the tests would replay other bytes"
    return context


def report_file(trial, env):
    """A run whose runner was killed, with a tool that needs KILL and a daemon that is spared."""
    source = """
        import cwl_cleanup
        script = "tail -f /dev/null & trap '' TERM; sleep 1000 & touch mark.ready.1; wait"
        with cwl_cleanup.Scope(name="killed", grace=0.2, spare="tail", report="report.json") as s:
            s.spawn(["sh", "-c", script]).wait()
    """
    run = python(trial, source, env=env)
    run.wait_ready()
    run.wait_until(lambda: run.processes("tail"), "the daemon")
    run.signal(signal.SIGKILL)
    wait_after_exit(run, lambda: not run.processes("cwl-warden"))
    report = json.loads((trial.directory / "report.json").read_text())
    return {"report": report, "history": read_files(trial.registry / "history")}


def with_placeholders(trial, recording):
    here, numbers = recordings.surroundings(trial), {}

    def process(pid, start):
        return f"{{{{process {numbers.setdefault((int(pid), int(start)), len(numbers))}}}}}"

    def hide(value, key=None):
        if isinstance(value, dict):
            return {name: hide(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            is_identity = [type(inner) for inner in value] == [int, int]
            return process(*value) if is_identity else [hide(inner) for inner in value]
        if key == "group" and value:  # It must not be that of a stranger where the tests run.
            return recordings.NO_SUCH_PID
        if not isinstance(value, str):
            return value
        if key == "cwl-cleanup.owner":
            version, *place, pid, start = value.split("/")
            assert place == [here["machine"], here["boot"], here["namespace"]]
            return version + "/{{machine}}/{{boot}}/{{namespace}}/" + process(pid, start)
        if (field := (key or "").removeprefix("cwl-cleanup.")) in here and value == here[field]:
            return f"{{{{{field}}}}}"
        value = value.replace(here["directory"], "{{directory}}")
        return re.sub(
            rf"^{re.escape(os.path.dirname(here['python']))}/python.*", "{{python}}", value
        )

    return hide(recording)


def main(release, *chosen):
    for variable in [name for name in os.environ if name.startswith("CWL_CLEANUP")]:
        del os.environ[variable]
    (recordings.FOLDER / release).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        released = releases.export(release, directory)
        for scenario in (container_step, adopted_containers, local_toil, slurm_toil, report_file):
            name = scenario.__name__
            if chosen and name not in chosen:
                continue
            with Trial() as trial:
                env = scenarios.stand_ins(trial) | released
                where = python(trial, "import cwl_cleanup as c; print(c.__file__)", env=env)
                assert ended(where).stdout.startswith(directory), "this is not the release"
                text = json.dumps(with_placeholders(trial, scenario(trial, env)), indent=1)
                here = recordings.surroundings(trial)
            for part in ("host", "boot", "namespace"):
                assert not re.search(rf"\b{re.escape(here[part])}\b", text), f"the {part} is left"
            (recordings.FOLDER / release / f"{name}.json").write_text(text + "\n")
            recordings.raw(release, name)
            print("recorded", name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
