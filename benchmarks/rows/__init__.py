"""The benchmarks by name. Each yields its rows as they are measured."""

from collections.abc import Callable, Iterator

from ..bench import Bench
from ..figures import Row
from . import (
    cancel,
    containers,
    detached,
    expressions,
    footprint,
    many_steps,
    profile,
    registry,
    slurm,
    toil_jobs,
    whole_runs,
)

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "term": cancel.term,
    "term-parallel": cancel.term_parallel,
    "kill": cancel.kill,
    "term-containers": containers.term_containers,
    "term-detached": detached.term_detached,
    "term-slurm": slurm.term_slurm,
    "scatter": whole_runs.plain_steps,
    "many-steps": many_steps.many_steps,
    "toil-jobs": toil_jobs.toil_jobs,
    "container-steps": whole_runs.container_steps,
    "small-expression": expressions.small,
    "expression-steps": whole_runs.expression_steps,
    "expression-lib": expressions.library,
    "large-result": expressions.large,
    "expression-cpu": expressions.cpu,
    "start-up": whole_runs.start_up,
    "hook": footprint.hook,
    "keeper": footprint.keeper,
    "ps-reap": registry.ps_and_reap,
    "log": registry.log,
    "prune": registry.prune,
    "profile": profile.profile,
}
