"""Torque and PBS, for the warden and `reap`."""

import re

from .command_line import CommandLineScheduler


class Torque(CommandLineScheduler):
    """`qstat` goes on listing a finished job for a while, in the state C or F."""

    toil_batch_system = "TorqueBatchSystem"
    cancel_action = "qdel"
    list_command = ("qstat",)

    def is_finished(self, line: str) -> bool:
        return bool(re.search(r"\s[CF]\s+\S+\s*$", line))
