"""A training loop with DataLoader workers. After a signal it finishes its batch, and saves."""

import os
import signal
import sys
import time
from pathlib import Path

import torch

directory, strategy = Path(sys.argv[1]), sys.argv[2]


def name_shared_memory(*_: object) -> None:
    with (directory / "shared-memory").open("a") as names:
        print(f"torch_{os.getpid()}_*", file=names)


def train(asked: list[int]) -> None:
    data = torch.utils.data.TensorDataset(torch.zeros(100_000, 4))
    batches = iter(
        torch.utils.data.DataLoader(data, num_workers=2, worker_init_fn=name_shared_memory)
    )
    while not asked:
        next(batches)
        (directory / "mark.ready.0").touch()
        time.sleep(0.1)
    time.sleep(0.3)
    torch.save({"batch": next(batches)}, directory / "checkpoint")
    (directory / "mark.saved.0").touch()


signals: list[int] = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda got, frame: signals.append(got))
torch.multiprocessing.set_sharing_strategy(strategy)
name_shared_memory()
train(signals)
sys.exit(1)
