"""The table's columns: what the user of an interactive shell does to end a command."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ending:
    name: str
    keys: str
    """What is typed once the program is ready."""
    by_hand: tuple["Ending", ...] = ()
    """What a user who ran the program without a runner would do, if not the same."""
    on_stock: "Ending | None" = None
    """What a user of the stock runner would do, if not the same."""


CTRL_C = Ending("ctrl-c", "\x03")
KILL_JOB = Ending("kill-job", "kill %1\n")
_KILL_PROCESS = Ending("term", "kill $!\n")
_EITHER_KILL = (_KILL_PROCESS, KILL_JOB)
TERM = Ending("term", _KILL_PROCESS.keys, _EITHER_KILL)
CANCEL = Ending("cancel", "cwl-cleanup cancel tool.cwl >cancel.log 2>&1\n", _EITHER_KILL, TERM)
LIMIT = Ending("time-limit", "", _EITHER_KILL)
KILL = Ending("kill-runner", "kill -KILL $!\n", _EITHER_KILL)
SCANCEL = Ending("scancel", "")
"""Of the job that holds the program: with cwltool in it, or a Toil worker, or nothing else."""

ENDINGS = {each.name: each for each in (CTRL_C, KILL_JOB, TERM, CANCEL, LIMIT, KILL, SCANCEL)}
