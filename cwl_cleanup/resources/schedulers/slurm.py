"""Slurm, for the warden and `reap`."""

from ...system import system
from .command_line import CommandLineScheduler


class Slurm(CommandLineScheduler):
    """`squeue` lists a job until its node has finished with it."""

    toil_batch_system = "SlurmBatchSystem"
    cancel_action = "scancel"
    misleading_variables = ("SQUEUE_", "SCANCEL_")

    def __init__(self) -> None:
        # Without --all, jobs in hidden partitions would look gone.
        self.list_command = ("squeue", "--all", "--noheader", "--format=%i")
        self.list_command += (f"--user={system.user()}",)
