"""A report says why a run failed, when it died, and fits a terminal."""

import os

from support import (
    RUN,
    as_json,
    command,
    ended,
    kill_all_of_ours,
    no_engines,
    reports,
    terminated,
    tool,
    workflow,
)

from conformance.fixtures import unavailable

OUTPUT = {"o": {"type": "File", "outputBinding": {"glob": "a.bam"}}}


def two_steps(trial, script):
    first = tool(trial, "head -c 3000000 /dev/zero >a.bam", "first.cwl", outputs=OUTPUT)
    script = f"echo part >b.vcf; touch {trial.mark}.ready.1; {script}"
    second = tool(trial, script, "second.cwl", inputs={"i": "File"})
    steps = {
        "first": {"run": str(first), "in": [], "out": ["o"]},
        "second": {"run": str(second), "in": {"i": "first/o"}, "out": []},
    }
    return workflow(trial, steps, outputs={"o": {"type": "File", "outputSource": "first/o"}})


def test_a_full_outdir_is_the_reason_and_the_outputs_can_be_pruned(trial):
    if os.geteuid() != 0:
        unavailable("mounting needs root")
    script = 'mount -t tmpfs -o size=1m small out && exec "$@"'
    argv = [*RUN, "cwltool", "--outdir", trial.mkdir("out"), two_steps(trial, "true")]
    said = ended(trial.start(["unshare", "-m", "sh", "-c", script, "sh", *argv]), 1).stderr
    (left,) = trial.tmp.rglob("a.bam")
    report = command(trial, "report").stdout
    assert "No space left on device" in report
    assert str(left.parent) in report and str(left.parent) in said
    command(trial, "prune", "--yes")
    assert not list(trial.tmp.iterdir())


def test_a_failed_run_names_its_step_and_says_how_to_resume(trial):
    ended(trial.start([*RUN, "cwltool", "--cachedir=cache", two_steps(trial, "exit 3")]), 1)
    report = command(trial, "report").stdout
    assert "Step second failed: exit status 3" in report
    assert "To resume, run it again with --cachedir" in report
    assert "nconfirmed" not in report
    assert command(trial, "prune").stdout.count(f"rm -r {trial.directory}/cache") == 1


def test_a_reaped_run_has_its_finished_steps_and_its_own_times(trial):
    run = trial.start([*RUN, "cwltool", two_steps(trial, "exec sleep 1000")])
    run.wait_until(lambda: run.processes("sleep"), "the second step")
    kill_all_of_ours(run, "sleep")
    assert not run.wait_empty()
    assert "`cwl-cleanup reap` writes one" in command(trial, "report", status=2).stderr
    last_write = max(path.stat().st_mtime for path in trial.registry.glob("live/*/*"))
    command(trial, "reap")
    (report,) = reports(trial)
    first, second = report["steps"]
    assert (first["state"], second["state"]) == ("succeeded", "cancelled")
    assert second["started"] + second["seconds"] <= last_write + 0.02 < report["reaped"]
    assert report["cause"]["at"] <= last_write
    assert report["exit_status"] is None
    assert "Died and last seen alive" in command(trial, "report").stdout


def test_the_tables_fit_80_columns(trial, terminal):
    run = trial.start([*RUN, f"--name={'long-' * 12}", "cwltool", two_steps(trial, "sleep 1000")])
    run.wait_ready()

    def lines(words):
        environment = f"PATH={no_engines(trial)['PATH']} COLUMNS=80 NO_COLOR=1 TERM=xterm"
        terminal.type(f"{environment} cwl-cleanup {words}\n")
        return terminal.expect("^@ ").splitlines()[1:]

    shown = lines("ps")
    terminated(run)
    shown += lines("log")
    report = lines("report")
    shown += report[next(i for i, line in enumerate(report) if line.startswith("STEP")) :]
    assert max(map(len, shown)) <= 80, "\n".join(shown)
    assert "??" not in "".join(report)


def test_the_last_lines_reach_the_terminal_when_tee_has_gone(trial, terminal):
    terminal.type(f"cwl-cleanup run cwltool {two_steps(trial, 'sleep 1000')} 2>&1 | tee log\n")
    terminal.run.wait_ready()
    terminal.type("\x03")
    assert "to free the space" in terminal.expect("^@ ")


def test_two_runs_of_one_workflow_can_be_told_apart(trial):
    for status in (0, 1):
        ended(trial.start([*RUN, "--name=twin", "sh", "-c", f"exit {status}"]), status)
    later, earlier = as_json(trial, "log")["runs"]
    assert (later["state"], earlier["state"]) == ("failed", "succeeded")
    listing = command(trial, "log", "twin").stdout
    assert listing.index(later["id"]) < listing.index(earlier["id"])
