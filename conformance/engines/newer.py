"""The schedulers of Debian 13. `conformance/newer-debian.sh` runs the endings on them."""

from pathlib import Path

from .cluster import HEAD, Job, PythonEnvironment
from .sites import Site, SiteSlurm

_HTCONDOR_STATES = {"1": "idle", "2": "running", "3": "removed", "4": "completed", "5": "held"}


class OnDebian13(Site):
    """Its hosts have the programs of a Debian 13 root, which is fetched when it first starts."""

    programs = (*Site.programs, "debootstrap")
    python = PythonEnvironment("toil-htcondor", ("toil[cwl,htcondor]",))

    def up(self, **options: str) -> None:
        self._script("debian13-up.sh")
        super().up(**options)


class NewerSlurm(OnDebian13, SiteSlurm):
    name = "slurm-24.11"


class HtCondor(OnDebian13):
    name = "htcondor"
    controller = "condor_schedd"

    def flags(self, runner: str) -> list[str]:
        return ["--batchSystem=htcondor", *super().flags(runner)]

    def scratch(self, host: str) -> list[Path]:
        return [*super().scratch(host), self.directory / "local" / host / "execute"]

    def jobs(self) -> list[Job]:
        columns = ("ClusterId", "JobStatus", "RemoteHost")
        listing = self.run(HEAD, "condor_q", "-allusers", "-af", *columns, root=True).stdout
        return [
            Job(number, _HTCONDOR_STATES.get(state, state), slot.partition("@")[2] or None, "")
            for number, state, slot in map(str.split, listing.splitlines())
        ]

    def remove_jobs(self, jobs: list[Job]) -> None:
        ids = [job.id for job in jobs]
        self.run(HEAD, "condor_rm", *ids, root=True, check=False)
        # A job on a dead node goes only by force. Force comes later, because on a live node it can
        # cut a starting job off from its shadow, and the slot is then held for 40 minutes.
        stuck = "JobStatus == 3 && time() - EnteredCurrentStatus > 5"
        self.run(HEAD, "condor_rm", "-forcex", "-constraint", stuck, root=True, check=False)
