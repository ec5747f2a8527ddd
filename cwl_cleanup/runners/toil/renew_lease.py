"""A command of its own, which a stopped leader's warden runs in place of each renewal.

It has a record of its own. The leader may be continued at any moment, and a write of ours to the
leader's record could then undo a cancel.
"""

import sys
import time

from .mailbox import Mailbox

MODULE = "cwl_cleanup.runners.toil.renew_lease"


def main(locator: str, run: str) -> None:
    """`run` is the id of the leader's run."""
    Mailbox(locator, run).write_warden_status({"beat": time.time_ns()})


if __name__ == "__main__":
    main(*sys.argv[1:])
