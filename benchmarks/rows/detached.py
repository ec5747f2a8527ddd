"""What it costs a cancel to ask an engine for the containers that a tool may have let go of."""

import socket
from collections.abc import Iterator
from functools import partial

from conformance.harness import Trial

from ..bench import Bench, Failed
from ..figures import Row, Target
from ..runs import PLUGIN, new_trial, time_term


def _term(trial: Trial, address: str, expected: str) -> float:
    flags = ["--preserve-environment=DOCKER_HOST"]
    argv = PLUGIN.argv(trial, trial.case("plain"), {"mark": trial.mark}, flags=flags)
    run = trial.start(argv, {"DOCKER_HOST": address})
    run.wait_ready()
    took = time_term(run, stock=False)
    if expected not in run.stderr:
        raise Failed(f"it did not say {expected!r}\n{run.stderr[-2000:]}")
    return took


def _engine_at(address: str | None) -> float:
    with new_trial() as trial:
        return _term(trial, address or f"unix://{trial.directory}/absent", "; nothing ")


def _hung_engine() -> float:
    """As a stopped daemon's does, its socket takes connections and answers none."""
    with new_trial() as trial, socket.socket(socket.AF_UNIX) as server:
        server.bind(str(trial.directory / "hung"))
        server.listen()
        return _term(trial, f"unix://{trial.directory}/hung", "whatever `docker` would list")


def term_detached(bench: Bench) -> Iterator[Row]:
    address = bench.testbed.up("docker").environment("")["DOCKER_HOST"]
    absent, present, hung = bench.alternate(
        (partial(_engine_at, None), 7), (partial(_engine_at, address), 7), (_hung_engine, 7)
    )
    for label, samples, limit in (("answers", present, 0.15), ("hangs", hung, 2.0)):
        added = [one - other for one, other in zip(samples, absent, strict=True)]
        yield Row(f"added to a cancel by an engine that {label}", added, Target("under", limit))
