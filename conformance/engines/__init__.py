"""Real engines on one Debian machine, with images that are built here and never pulled.

docker = Testbed().up("docker")
with docker.trial() as trial:
    run = trial.start([*docker.prefix, "cwltool", *docker.flags("cwltool"), workflow])
    run.wait()
    assert not docker.leftovers(trial)
"""

from .base import Engine, Unavailable
from .cluster import Cluster, Job
from .testbed import ALL_CLUSTERS, CLUSTERS, ENGINES, Testbed

__all__ = [
    "ALL_CLUSTERS",
    "CLUSTERS",
    "ENGINES",
    "Cluster",
    "Engine",
    "Job",
    "Testbed",
    "Unavailable",
]
