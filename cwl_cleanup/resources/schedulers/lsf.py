"""LSF, for the warden and `reap`."""

import re

from ...system.interface import Result
from .command_line import CommandLineScheduler


class Lsf(CommandLineScheduler):
    """`bjobs` may list finished jobs, and fails when there is no job to list."""

    toil_batch_system = "LSFBatchSystem"
    cancel_action = "bkill"
    list_command = ("bjobs", "-w")

    def is_finished(self, line: str) -> bool:
        return bool(re.search(r"\s(DONE|EXIT)\s", line))

    def has_answered(self, result: Result) -> bool:
        return result.status == 0 or "No unfinished job" in result.errors
