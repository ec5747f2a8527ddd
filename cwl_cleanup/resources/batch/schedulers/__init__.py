"""Every scheduler whose jobs we can cancel and confirm. The warden and `reap` call them.

To add one, write its file in this folder, and give it a line in `SCHEDULERS`.
"""

from . import grid_engine, htcondor, kubernetes, lsf, slurm, torque
from .interface import Scheduler

SCHEDULERS: dict[str, Scheduler] = {
    "slurm": slurm.Slurm(),
    "grid_engine": grid_engine.GridEngine(),
    "torque": torque.Torque(),
    "lsf": lsf.Lsf(),
    "htcondor": htcondor.HtCondor(),
    "kubernetes": kubernetes.Kubernetes(),
}
"""By the `scheduler` that their jobs' records store."""
