"""HTCondor, for the warden and `reap`."""

from .command_line import CommandLineScheduler


class HtCondor(CommandLineScheduler):
    """Each of Toil's jobs is a cluster of its own, and is known by that cluster's id."""

    toil_batch_system = "HTCondorBatchSystem"
    cancel_action = "condor_rm"
    list_command = ("condor_q", "-af", "ClusterId")
