"""After a signal, this lets its workers finish their tasks, and saves what they return.

It leaves its shared memory to Python's resource tracker.
"""

import multiprocessing
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path


def main(directory: Path) -> None:
    asked: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda got, frame: asked.append(got))
    memory = SharedMemory(create=True, size=4096)
    (directory / "shared-memory").write_text(memory.name)
    spawn, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(1, spawn, signal.signal, deaf) as pool:
        while not asked:
            pool.submit(time.sleep, 0.1).result()
            (directory / "mark.ready.0").touch()
        pool.submit(time.sleep, 0.3).result()
    (directory / "mark.saved.0").touch()
    sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
