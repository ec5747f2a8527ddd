"""What a run inside a step keeps survives the outer run, which reports it and can prune it."""

import signal
import textwrap
from pathlib import Path

import pytest
from support import RUN, command, ended, kill_all_of_ours, reports, terminated, tool, workflow

CWLTOOL = "cwl-cleanup run cwltool"
BOTH = {("one", True): ["finished.txt"], ("two", False): ["half.txt"]}


def inner(trial, last="sleep 1000"):
    """A workflow whose first step has finished by the time that its second is ready."""
    out = {"o": {"type": "File", "outputBinding": {"glob": "finished.txt"}}}
    one = tool(trial, "echo result >finished.txt", "one.cwl", outputs=out)
    script = f"echo half >half.txt; touch {trial.mark}.ready.1; {last}"
    two = tool(trial, script, "two.cwl", inputs={"i": "File"})
    steps = {
        "one": {"run": str(one), "in": [], "out": ["o"]},
        "two": {"run": str(two), "in": {"i": "one/o"}, "out": []},
    }
    return workflow(trial, steps)


def start(trial, script, *ours, runner=("cwltool",), **fields):
    """The inner run's registry is in the step's HOME, unless the script gives it another."""
    document = tool(trial, f'touch "$TMPDIR/junk"; {script}', **fields)
    run = trial.start([*RUN, *ours, *runner, document])
    run.wait_ready()
    return run


def cancelled_by_its_step(trial, nested):
    return f"{nested} & until [ -e {trial.mark}.ready.1 ]; do sleep 0.05; done; kill $!; wait"


def kept_for_inner(trial):
    (report,) = (
        r for r in reports(trial) if r["run"]["name"] == "tool.cwl" and not r["run"]["leader"]
    )
    entries = [entry for entry in report["kept_outputs"] if entry["step"] in ("one", "two")]
    assert len(entries) == len({entry["path"] for entry in entries})
    return {
        (entry["step"], entry["finished"]): [path.name for path in Path(entry["path"]).iterdir()]
        for entry in entries
    }


def assert_kept_until_pruned(trial):
    assert kept_for_inner(trial) == BOTH
    assert not list(trial.tmp.rglob("junk"))
    command(trial, "prune", "--yes")
    assert not list(trial.tmp.iterdir())


@pytest.mark.parametrize(
    "setting",
    [
        "",
        "export CWL_CLEANUP_DIR={registry};",
        'export TMPDIR="$TMPDIR/a/b"; mkdir -p "$TMPDIR";',
    ],
)
def test_a_cancel(trial, setting):
    script = f"{setting.format(registry=trial.registry)} exec {CWLTOOL} {inner(trial)}"
    said = terminated(start(trial, script)).stderr
    (finished,) = trial.tmp.rglob("finished.txt")
    assert said.count(f"kept the output of step one: {finished.parent} (") == 2
    assert_kept_until_pruned(trial)


@pytest.mark.parametrize("is_shared", [False, True])
def test_everything_is_killed_and_then_reaped(trial, is_shared):
    setting = f"export CWL_CLEANUP_DIR={trial.registry};" * is_shared
    run = start(trial, f"{setting} exec {CWLTOOL} {inner(trial)}")
    kill_all_of_ours(run)
    command(trial, "reap")
    assert not run.wait_empty()
    assert_kept_until_pruned(trial)


def test_the_outer_runner_is_killed(trial):
    run = start(trial, f"exec {CWLTOOL} {inner(trial)}")
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    assert_kept_until_pruned(trial)


def test_the_outer_grace_period_ends_before_the_inner_run_has_said_anything(trial):
    document = inner(trial, f"trap '' TERM; touch {trial.mark}.ready.2; sleep 1000")
    run = start(trial, f"exec cwl-cleanup run --grace=1h cwltool {document}", "--grace=0.5")
    run.wait_ready(2)
    terminated(run)
    assert_kept_until_pruned(trial)


def test_two_levels(trial):
    middle = tool(trial, f"exec {CWLTOOL} {inner(trial)}", "middle.cwl")
    terminated(start(trial, f"exec {CWLTOOL} {middle}"))
    assert_kept_until_pruned(trial)


def test_an_outer_run_that_keeps_no_outputs_of_its_own(trial):
    script = f"touch junk; exec {CWLTOOL} --tmp-outdir-prefix=$PWD/ {inner(trial)}"
    terminated(start(trial, script, "--no-keep-outputs"))
    assert_kept_until_pruned(trial)


def test_an_inner_run_that_keeps_nothing(trial):
    script = f"exec cwl-cleanup run --no-keep-outputs cwltool {inner(trial)}"
    terminated(start(trial, script, "--no-keep-outputs"))
    assert not list(trial.tmp.iterdir())


@pytest.mark.parametrize("flag", ["", "--tmp-outdir-prefix=$PWD/", "--cachedir=cache"])
def test_an_outer_step_that_goes_on_to_succeed(trial, flag):
    script = cancelled_by_its_step(trial, f"{CWLTOOL} {flag} {inner(trial)}")
    assert "for a nested run, kept the output of step one" in ended(start(trial, script)).stderr
    assert_kept_until_pruned(trial)


def held_at_the_start_of_step_two(trial, is_started):
    """A command for a runner that is so slow that the cancel finds it still starting that step."""
    source = f"""
        import time
        from cwl_cleanup.client.run import Run

        def spawn(run, spec, *arguments, original=Run.spawn, **options):
            if spec.name != "two" or {is_started}:
                process = original(run, spec, *arguments, **options)
            if spec.name == "two":
                {is_started} or open("{trial.mark}.ready.1", "w").close()
                time.sleep(1000)
            return process

        Run.spawn = spawn
    """
    site = trial.mkdir("site")
    (site / "sitecustomize.py").write_text(textwrap.dedent(source))
    return f"PYTHONPATH={site} {CWLTOOL}"


def test_a_step_that_writes_before_its_runner_hears_that_it_has_started(trial):
    nested = f"{held_at_the_start_of_step_two(trial, True)} --cachedir=cache {inner(trial)}"
    ended(start(trial, cancelled_by_its_step(trial, nested)))
    assert_kept_until_pruned(trial)


def test_a_step_that_is_cancelled_before_it_starts_leaves_no_note(trial):
    cache = trial.directory / "cache"
    nested = f"{held_at_the_start_of_step_two(trial, False)} --cachedir={cache} {inner(trial)}"
    ended(start(trial, cancelled_by_its_step(trial, nested)))
    (finished,) = cache.glob("*/finished.txt")
    assert [note.name for note in cache.glob(".*")] == [f".{finished.parent.name}.cwl-cleanup-kept"]


def test_the_staged_files_of_a_step_that_cannot_start_are_not_kept(trial):
    staged = {"InitialWorkDirRequirement": {"listing": [{"entryname": "staged", "entry": "text"}]}}
    document = tool(trial, "", "one.cwl", baseCommand="no-such-command", requirements=staged)
    script = f"{CWLTOOL} --cachedir=cache {document}; touch {trial.mark}.ready.1"
    assert "'no-such-command' not found" in ended(start(trial, script)).stderr
    assert not list(trial.tmp.iterdir())


def test_an_outer_time_limit(trial):
    limit = {"ToolTimeLimit": {"timelimit": 20}}
    ended(start(trial, f"exec {CWLTOOL} {inner(trial)}", requirements=limit), 1)
    assert_kept_until_pruned(trial)


@pytest.mark.parametrize("ending", ["cancel", "success", "success, in the output directory"])
def test_an_outer_toil(trial, toil, ending):
    flag = "--tmp-outdir-prefix=$PWD/" * ("output" in ending)
    nested, runner = f"{CWLTOOL} {flag} {inner(trial)}", (toil, "--jobStore=store")
    if ending == "cancel":
        run = start(trial, f"exec {nested}", runner=runner)
        terminated(run)
    else:
        ended(run := start(trial, cancelled_by_its_step(trial, nested), runner=runner))
    (finished,) = trial.tmp.rglob("finished.txt")
    assert f"kept the output of step one: {finished.parent} (" in run.stderr
    assert kept_for_inner(trial) == BOTH
    command(trial, "prune", "--yes")
    assert not list(trial.tmp.rglob("*cwl-cleanup-kept*"))


def test_an_inner_run_that_succeeds_leaves_no_note(trial):
    cache = trial.directory / "cache"
    ended(start(trial, f"{CWLTOOL} --cachedir={cache} {inner(trial, 'true')}"))
    assert len(list(cache.glob("*/*.txt"))) == 2
    assert not [*cache.glob(".*"), *trial.tmp.iterdir()]


@pytest.mark.parametrize("flag", ["--cachedir", "--tmp-outdir-prefix"])
def test_prune_removes_the_notes_outside_the_outer_runs_directories(trial, flag):
    elsewhere = trial.mkdir("elsewhere")
    nested = f"{CWLTOOL} {flag}={elsewhere}/ {inner(trial)}"
    terminated(start(trial, f"export CWL_CLEANUP_DIR={trial.registry}; exec {nested}"))
    command(trial, "prune", "--yes")
    assert not list(elsewhere.glob(".*"))
    assert bool(list(elsewhere.glob("*/finished.txt"))) == (flag == "--cachedir")
