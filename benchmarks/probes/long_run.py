"""long_run.py stock|plugin WORKFLOW STEPS: print, as JSON, a step's time and the memory in use.

The array is plain Python data. From a job file it would be ruamel.yaml's, which cwltool copies in
quadratic time before the first step.
"""

import contextlib
import json
import logging
import sys
import time
import tracemalloc
from collections.abc import Sequence

import psutil
from cwltool.factory import Factory

import cwl_cleanup


def private_megabytes() -> float:
    """Of this process and all that it has started."""
    runner = psutil.Process()
    processes = [runner, *runner.children(recursive=True)]
    return sum(process.memory_full_info().uss for process in processes) / 2**20


def megabytes_of(rows: Sequence[object]) -> float:
    """What one copy of the rows takes, when each has come in a message of its own."""
    messages = [json.dumps(row) for row in rows]
    tracemalloc.start()
    decoded = [json.loads(message) for message in messages]
    size, _ = tracemalloc.get_traced_memory()
    del decoded
    return size / 2**20


def main(side: str, workflow: str, count: str) -> None:
    logging.getLogger("cwltool").setLevel(logging.ERROR)
    steps = int(count)
    with cwl_cleanup.Scope() if side == "plugin" else contextlib.nullcontext() as scope:
        run = Factory().make(workflow)
        began = time.perf_counter()
        run(marks=[str(number) for number in range(steps)])
        found = {"step": (time.perf_counter() - began) / steps, "memory": private_megabytes()}
    if scope:
        assert scope.report
        rows = scope.report.to_json()["steps"]
        if len(rows) != steps:
            sys.exit(f"the report has {len(rows)} of {steps} steps")
        found["rows"] = megabytes_of(rows)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
