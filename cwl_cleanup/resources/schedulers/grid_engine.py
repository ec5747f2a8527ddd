"""Grid Engine, for the warden and `reap`."""

from .command_line import CommandLineScheduler


class GridEngine(CommandLineScheduler):
    """`qstat` lists the user's unfinished jobs."""

    toil_batch_system = "GridEngineBatchSystem"
    cancel_action = "qdel"
    list_command = ("qstat",)
