"""steps.py WORKFLOW ROUNDS: print, as JSON, what one step costs with and without a scope.

The two take turns of a few steps within one process, so the machine's drift falls on both alike.
"""

import contextvars
import json
import logging
import sys
import time
from collections import defaultdict

import psutil
from cwltool.factory import Factory

import cwl_cleanup

_STEPS_IN_A_TURN = 100


def cpu_by_name() -> dict[str, float]:
    """Of our descendants, in seconds. schedstat is finer than the clock ticks that psutil has."""
    totals: dict[str, float] = defaultdict(float)
    for process in psutil.Process().children(recursive=True):
        name = "node" if process.name().startswith("node") else process.name()
        for thread in process.threads():
            with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as counts:
                totals[name] += int(counts.read().split()[0]) / 1e9
    return totals


def main(workflow: str, rounds: str) -> None:
    logging.getLogger("cwltool").setLevel(logging.ERROR)
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    sides = {"stock": contextvars.copy_context()}
    with cwl_cleanup.Scope():
        sides["plugin"] = contextvars.copy_context()
        run = Factory().make(workflow)
        for context in sides.values():
            context.run(run, marks=["to start the evaluator"])
        for _ in range(int(rounds)):
            for side, context in sides.items():
                before = cpu_by_name()
                began, cpu = time.perf_counter(), time.process_time()
                context.run(run, marks=["a"] * _STEPS_IN_A_TURN)
                spent = {"wall": time.perf_counter() - began, "runner": time.process_time() - cpu}
                spent |= {name: total - before[name] for name, total in cpu_by_name().items()}
                for name, seconds in spent.items():
                    samples[side][name].append(seconds / _STEPS_IN_A_TURN)
    print(json.dumps(samples))


if __name__ == "__main__":
    main(*sys.argv[1:])
