"""A leader that is stopped for longer than its lease keeps its workers, while its host lives."""

import fcntl
import json
import os
import signal

import pytest
from support import RUN, command, ended, tool, wait_after_exit

LEASE = 5
TOIL = ["--jobStore=store", "--retryCount=0", "--defaultMemory=100M", "--defaultDisk=1M"]
TINY = {"ResourceRequirement": {"coresMin": 1, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}}


def waits_for_a_word(trial):
    """A tool that logs each start, and finishes when a line is written to the pipe `word`."""
    os.mkfifo(trial.directory / "word")
    script = (
        f"cd {trial.directory}; echo >>starts; trap 'touch notified; exit 1' TERM; "
        "cat word & touch mark.ready.1; wait"
    )
    return tool(trial, script, requirements=TINY)


def finish(trial):
    assert not (trial.directory / "notified").exists()
    (trial.directory / "word").write_text("\n")


def leader_state(trial, prefix=()):
    listing = json.loads(ended(trial.start([*prefix, "cwl-cleanup", "ps", "--json"])).stdout)
    (leader,) = (run for run in listing["runs"] if not run["leader"])
    return leader["state"]


def test_on_one_machine_a_step_outlasts_ctrl_z(trial, terminal, toil):
    words = [*RUN, "--lease=1", toil, *TOIL, "--logOff", str(waits_for_a_word(trial))]
    terminal.type(" ".join(words) + "\n")
    terminal.run.wait_ready()
    terminal.type("\x1a")
    terminal.expect("Stopped.*\n@ ")
    assert leader_state(trial) == "stopped"
    assert not terminal.run.exited(within=3)
    finish(trial)
    terminal.type("fg\n")
    assert terminal.status() == 0
    assert (trial.directory / "starts").read_text() == "\n"


def test_ps_shows_a_stopped_cwltool(trial):
    run = trial.start([*RUN, "cwltool", waits_for_a_word(trial)])
    run.wait_ready()
    run.signal(signal.SIGSTOP)
    run.wait_until(lambda: leader_state(trial) == "stopped", "a stopped run")
    assert "tool.cwl stopped\n" in command(trial, "ps").stdout
    run.signal(signal.SIGCONT)
    assert leader_state(trial) == "live"
    finish(trial)
    ended(run)


@pytest.mark.xdist_group("slurm")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("then", ["it is continued", "its host is lost"])
def test_on_a_cluster_the_warden_renews_the_lease(testbed, toil, then):
    slurm = testbed("slurm")
    with (slurm.state / "slurm-tests.lock").open("w") as lock, slurm.trial() as trial:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other tests look at whole nodes.
        flags = [*TOIL, "--batchSystem=slurm", waits_for_a_word(trial)]
        run = trial.start([*slurm.prefix, *RUN, f"--lease={LEASE}", toil, *flags])
        run.wait_ready()
        assert not list(trial.directory.glob("store/**/*.warden"))
        run.signal(signal.SIGSTOP, group=True)
        assert not run.exited(within=2 * LEASE)
        assert leader_state(trial, slurm.prefix) == "stopped"
        if then == "it is continued":
            finish(trial)
            run.signal(signal.SIGCONT, group=True)
            ended(run)
        else:
            assert not (trial.directory / "notified").exists()
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in run.processes():
                    run.signal_descendant(process, number)
            wait_after_exit(run, lambda: not slurm.jobs(trial))
            logs = "".join(path.read_text() for path in trial.directory.glob("batch-logs/*"))
            assert f"lease of {LEASE} s has run out" in logs
        assert (trial.directory / "starts").read_text() == "\n"
