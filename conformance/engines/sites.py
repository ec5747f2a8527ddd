"""Schedulers as sites run them: two nodes, a shared home, and a file job store in it."""

import contextlib
import uuid
from xml.etree import ElementTree

from .cluster import HEAD, Cluster, Job, PythonEnvironment

# Without its aws extra, Toil does not ask for the cloud's metadata.
TOIL = PythonEnvironment("toil", ("toil[cwl]",))


class Site(Cluster):
    offers_docker = True
    programs = (*Cluster.programs, "dockerd", "busybox", "node")

    def flags(self, runner: str) -> list[str]:
        return [f"--batchLogsDir={self.mkdir('batch-logs')}", "--statePollingWait=1"]

    def job_store(self, can_hang: bool = False) -> str:
        name = f"store-{uuid.uuid4().hex[:8]}"
        if not can_hang:
            return str(self.home / name)
        # Each host mounts it through a process of its own, which `store_hung` can stop. Nothing is
        # cached, so that one host sees another's writes at once.
        served, mounted = self.mkdir("served"), self.directory / "mounted"
        mounted.mkdir(exist_ok=True)
        uncached = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
        for host in self.hosts():
            self.run(host, "umount", "--lazy", mounted, root=True, check=False)
            self.run(host, "bindfs", "-o", uncached, served, mounted, root=True)
        return str(mounted / name)

    def store_hung(self) -> contextlib.AbstractContextManager[None]:
        return self._stopped(self._daemons("bindfs"))


class SiteSlurm(Site):
    name = "site-slurm"
    programs = (*Site.programs, "slurmctld", "slurmd", "sbatch", "munged")
    python = TOIL
    controller = "slurmctld"

    def flags(self, runner: str) -> list[str]:
        return ["--batchSystem=slurm", *super().flags(runner)]

    def jobs(self) -> list[Job]:
        """A completing job is over: it waits for the epilog, or for processes that we list."""
        listing = self.run(HEAD, "squeue", "--all", "-h", "-o", "%i|%T|%N|%n|%j", root=True)
        rows = (line.split("|", 4) for line in listing.stdout.splitlines())
        return [
            Job(number, state, node or wanted or None, name)
            for number, state, node, wanted, name in rows
            if state != "COMPLETING"
        ]

    def remove_jobs(self, jobs: list[Job]) -> None:
        self.run(HEAD, "scancel", *(job.id for job in jobs), root=True, check=False)


class GridEngine(Site):
    name = "gridengine"
    programs = (*Site.programs, "sge_qmaster", "sge_execd", "qsub")
    # Stock Toil 9.6.0 cannot submit to Grid Engine.
    python = PythonEnvironment("toil-9.5", ("toil[cwl]==9.5.0",))
    controller = "sge_qmaster"
    kill_gives_notice = False

    def flags(self, runner: str) -> list[str]:
        return ["--batchSystem=grid_engine", "--manualMemArgs", *super().flags(runner)]

    def jobs(self) -> list[Job]:
        listing = self.run(HEAD, "qstat", "-u", "*", "-r", "-xml", root=True).stdout
        return [
            Job(
                job.findtext("JB_job_number", ""),
                job.findtext("state", ""),
                _queue_of(job).partition("@")[2] or None,
                job.findtext("JB_name", ""),
            )
            for job in ElementTree.fromstring(listing).iter("job_list")
        ]

    def remove_jobs(self, jobs: list[Job]) -> None:
        self.run(HEAD, "qdel", *(job.id for job in jobs), root=True, check=False)


def _queue_of(job: ElementTree.Element) -> str:
    """The one that it runs in, or else the one that it asks for."""
    return job.findtext("queue_name") or job.findtext("hard_req_queue", "")
