"""After a step that updates files in place is cut short, a resumed run gives the right result."""

import fcntl
import signal

import pytest
from support import RUN, ended, kill_all_of_ours, terminated, tool, workflow

PARALLEL = ["--parallel", "--parallel-max=3"]


def port(name, kind="File"):
    return {"type": kind, "outputBinding": {"glob": name}}


def make(trial, name="make", script="echo raw >a; echo raw >b; mkdir d; echo raw >d/a"):
    ports = {"a": port("a"), "b": port("b"), "d": port("d", "Directory")}
    document = tool(trial, f"echo {name} >>{trial.mark}; {script}", f"{name}.cwl", outputs=ports)
    return {"run": str(document), "in": [], "out": list(ports)}


def update(trial, name, source, script, needs=None, **more):
    """The step has the file or directory as `x`, and each in `more` under its key."""
    sources = {"x": source, **more}
    kind = "Directory" if script.count("x/") else "File"
    listing = [{"entry": f"$(inputs.{x})", "entryname": x, "writable": True} for x in sources]
    document = tool(
        trial,
        script,
        f"{name}.cwl",
        inputs=dict.fromkeys(sources, kind),
        outputs={"x": port("x", kind)},
        requirements={
            "InplaceUpdateRequirement": {"inplaceUpdate": True},
            "InitialWorkDirRequirement": {"listing": listing},
            "ResourceRequirement": {"coresMin": 0.1},
            **(needs or {}),
        },
    )
    return {"run": str(document), "in": sources, "out": ["x"]}


def once(trial, what="sleep 1000", number=1):
    """Only the first run does that."""
    ready = f"{trial.mark}.ready.{number}"
    return f"[ -e {ready} ] || {{ touch {ready}; {what}; }}"


def halves(trial, what="sleep 1000", file="x"):
    return f"echo first >>{file}; {once(trial, what)}; echo second >>{file}"


def start(trial, steps, *flags):
    return trial.start([*RUN, "cwltool", "--cachedir=cache", *flags, workflow(trial, steps)])


def cancel(trial, steps, *flags):
    run = start(trial, steps, *flags)
    run.wait_ready()
    return terminated(run)


def words(trial, name):
    (path,) = trial.directory.glob(f"cache/*/{name}")
    return path.read_text().split()


def made(trial):
    return trial.mark.read_text().split()


@pytest.mark.parametrize("ending", ["TERM", "KILL", "KILL of all", "failure"])
def test_the_changed_entry_is_made_again(trial, ending):
    script = halves(trial, "exit 1" if ending == "failure" else "sleep 1000")
    steps = {"make": make(trial), "update": update(trial, "update", "make/a", script)}
    run = start(trial, steps)
    run.wait_ready()
    if ending == "KILL of all":
        kill_all_of_ours(run)
    elif ending == "KILL":
        run.signal(signal.SIGKILL)
    else:
        outcome = terminated(run) if ending == "TERM" else ended(run, 1)
        assert "step update did not finish its update of" in outcome.stderr
    ended(start(trial, steps))
    assert words(trial, "a") == ["raw", "first", "second"]
    assert [path.read_text() for path in trial.directory.glob("cache/*.status")] == ["success"] * 2


@pytest.mark.parametrize(("source", "file", "result"), [("a", "x", "a"), ("d", "x/a", "d/a")])
def test_a_chain_of_updates_is_done_again_from_its_start(trial, source, file, result):
    steps = {
        "make": make(trial),
        "one": update(trial, "one", f"make/{source}", f"echo one >>{file}"),
        "two": update(trial, "two", "one/x", halves(trial, file=file)),
    }
    cancel(trial, steps)
    ended(start(trial, steps))
    assert words(trial, result) == ["raw", "one", "first", "second"]


def test_a_finished_update_of_a_directory_stays_a_hit(trial):
    steps = {
        "make": make(trial),
        "one": update(trial, "one", "make/d", "echo one >>x/a"),
        "two": update(trial, "two", "one/x", "echo two >>x/a"),
    }
    ended(start(trial, steps))
    assert ended(start(trial, steps)).stderr.count("Using cached output") == 3
    assert words(trial, "d/a") == ["raw", "one", "two"]


def test_only_the_entry_that_was_touched_is_made_again(trial):
    steps = {
        "make": make(trial),
        "other": make(trial, "other", "mkdir d; touch a b"),
        "update": update(trial, "update", "make/a", halves(trial), y="other/a"),
    }
    cancel(trial, steps)
    ended(start(trial, steps))
    assert sorted(made(trial)) == ["make", "make", "other"]


def test_an_entry_stays_a_hit_if_the_step_is_cancelled_before_it_writes(trial):
    script = f"{once(trial)}; echo whole >>x"
    steps = {"make": make(trial), "update": update(trial, "update", "make/a", script)}
    cancel(trial, steps)
    ended(start(trial, steps))
    assert (made(trial), words(trial, "a")) == (["make"], ["raw", "whole"])


def test_an_entry_with_a_hard_link_to_the_file_is_made_again(trial):
    ports = {"inputs": {"f": {"type": "File", "inputBinding": {}}}, "outputs": {"f": port("f")}}
    link = tool(trial, 'ln -L "$0" f', "link.cwl", **ports)
    steps = {
        "make": make(trial),
        "link": {"run": str(link), "in": {"f": "make/a"}, "out": ["f"]},
        "update": update(trial, "update", "link/f", halves(trial)),
    }
    cancel(trial, steps)
    ended(start(trial, steps))
    assert words(trial, "f") == ["raw", "first", "second"]


def test_a_parallel_update_of_the_same_entry_that_finished_is_done_again(trial):
    both_run = f"until [ -e {trial.mark}.ready.1 ]; do sleep 0.05; done"
    steps = {
        "make": make(trial),
        "slow": update(trial, "slow", "make/a", halves(trial)),
        "quick": update(trial, "quick", "make/b", f"{both_run}; echo quick >>x"),
    }
    run = start(trial, steps, *PARALLEL)
    run.wait_until(lambda: "[step quick] completed success" in run.stderr, "the quick step's end")
    kill_all_of_ours(run)
    ended(start(trial, steps, *PARALLEL))
    assert (words(trial, "a"), words(trial, "b")) == (["raw", "first", "second"], ["raw", "quick"])


def test_a_twin_that_comes_during_the_update_does_not_remove_the_entry(trial):
    def until(name):
        return f"until [ -e {trial.mark}.{name} ]; do sleep 0.05; done"

    gate = tool(trial, f"{until('ready.1')}; touch g", "gate.cwl", outputs={"g": port("g")})
    steps = {
        "make": make(trial),
        "update": update(trial, "update", "make/a", halves(trial, until("go"))),
        "gate": {"run": str(gate), "in": [], "out": ["g"]},
        "twin": {**make(trial), "in": {"unused": "gate/g"}},
    }
    run = start(trial, steps, *PARALLEL)
    run.wait_until(lambda: "[step twin] start" in run.stderr, "the twin's start")
    trial.write("mark.go", "")
    ended(run)
    assert (made(trial), words(trial, "a")) == (["make"], ["raw", "first", "second"])


def waiting_for_the_entry(trial):
    """A run whose update waits for the entry's lock, and the file by which we hold that."""
    steps = {"make": make(trial)}
    ended(start(trial, steps))
    status = next(trial.directory.glob("cache/*.status")).open("r+")
    fcntl.flock(status, fcntl.LOCK_SH)
    run = start(trial, {**steps, "update": update(trial, "update", "make/a", "echo more >>x")})

    def waits():
        with open("/proc/locks") as locks:
            return any("->" in line and f" {run.pid} " in line for line in locks)

    run.wait_until(waits, "a wait for the lock")
    return run, status


def test_a_cancel_reaches_an_update_that_waits_for_the_entry(trial):
    run, status = waiting_for_the_entry(trial)
    with status:
        terminated(run)
        assert status.read() == "success"


def test_an_update_does_not_build_on_what_another_run_has_left_half_changed(trial):
    run, status = waiting_for_the_entry(trial)
    with status:
        status.truncate(0)
    assert "half-changed" in ended(run, 1).stderr
    assert words(trial, "a") == ["raw"]
