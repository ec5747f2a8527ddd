"""step_span.py ARGUMENT...: be cwltool, then print the seconds from its first step to its last."""

import logging
import sys
import time

import cwltool.main

starts: list[float] = []
ends: list[float] = []


def note(record: logging.LogRecord) -> bool:
    """Serial cwltool logs a step's start before it builds the command line."""
    if record.msg == "[%s] start" and record.getMessage().startswith("[step "):
        starts.append(time.perf_counter())
    elif record.msg == "[job %s] completed %s":
        ends.append(time.perf_counter())
    return True


if __name__ == "__main__":
    logging.getLogger("cwltool").addFilter(note)
    status = cwltool.main.run(sys.argv[1:])
    print(f"\n{ends[-1] - starts[0]}")
    sys.exit(status)
