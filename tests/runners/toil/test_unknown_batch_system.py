"""A batch-system plugin that we have no adapter for. Its queue is a directory; no job starts."""

import signal

import pytest
from support import RUN, command, ended, reports, tool, workflow

from conformance.endings import status_after

PLUGIN = """
import os, pathlib
from toil.batchSystems.local_support import BatchSystemLocalSupport
from toil.batchSystems.registry import add_batch_system_factory

QUEUE = pathlib.Path("queue")

class Folder(BatchSystemLocalSupport):
    supportsAutoDeployment = supportsWorkerCleanup = classmethod(lambda cls: False)
    def issueBatchJob(self, command, job_desc, job_environment=None):
        number = self.handleLocalJob(command, job_desc)
        if number is None:
            number = self.getNextJobID()
            (QUEUE / str(number)).touch()
        return number
    def killBatchJobs(self, ids):
        for number in ids:
            {kill}
    def getIssuedBatchJobIDs(self): return list(self.getIssuedLocalJobIDs())
    def getRunningBatchJobIDs(self): return self.getRunningLocalJobIDs()
    def getUpdatedBatchJob(self, maxWait): return self.getUpdatedLocalJob(min(maxWait, 0.2))
    def shutdown(self): self.shutdownLocal()

add_batch_system_factory("folder", lambda: Folder)
"""
OBEYS = "(QUEUE / str(number)).unlink()"


@pytest.mark.parametrize(
    ("kill", "ending", "queued", "records"),
    [
        (OBEYS, signal.SIGTERM, 0, 0),
        ("raise OSError('no answer')", signal.SIGTERM, 2, 2),
        (OBEYS, signal.SIGKILL, 2, 2),
    ],
    ids=["obeys", "raises", "leader killed"],
)
def test_toil_kills_its_jobs_and_none_counts_as_withdrawn(
    trial, toil, kill, ending, queued, records
):
    trial.write("toil_batch_system_folder.py", PLUGIN.format(kill=kill))
    queue = trial.mkdir("queue")
    step = {"run": str(tool(trial, "true")), "in": [], "out": []}
    flags = ["--batchSystem=folder", "--no-container", "--jobStore=store", "--disableProgress"]
    argv = [*RUN, toil, *flags, workflow(trial, {"a": step, "b": step})]
    run = trial.start(argv, {"PYTHONPATH": str(trial.directory)})
    run.wait_until(lambda: len(list(queue.iterdir())) == 2, "two queued jobs")
    run.signal(ending)
    if ending == signal.SIGTERM:
        assert "0 withdrawn" in ended(run, status_after(ending)).stderr
    assert not run.wait_empty()
    assert len(list(queue.iterdir())) == queued
    assert reports(trial)[-1]["unconfirmed"]
    assert len(list(trial.registry.glob("live/*/resource-job-*"))) == records
    command(trial, "report", status=3)
