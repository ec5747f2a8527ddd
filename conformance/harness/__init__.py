"""Run a command under a subreaper, end it, and see what it left.

    with Trial() as trial:
        run = trial.start(["cwltool", trial.case("daemon"), "--mark", trial.mark])
        run.wait_ready()
        run.signal(signal.SIGTERM)
        outcome = run.wait()
        assert outcome.status == 128 + signal.SIGTERM
        assert not outcome.left

Linux only. Each run has its own subreaper process, so trials can run side by side.
"""

from .proctable import Process
from .run import Launcher, NeverHappened, Outcome, Run
from .trial import CASES, Trial

__all__ = ["CASES", "Launcher", "NeverHappened", "Outcome", "Process", "Run", "Trial"]
