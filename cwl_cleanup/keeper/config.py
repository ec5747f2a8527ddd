"""What the warden gives each keeper that it forks."""

from __future__ import annotations

from typing import NamedTuple

from ..system.interface import Process


class KeeperConfig(NamedTuple):
    """The same for all the keepers of one run."""

    folder: str | None
    """The run's folder in the registry."""
    runner: Process | None
    cancel_signals: list[str]
    helper_mark: int | None
    open_files: list[int]
    """The registry's lock, and the descriptors that steps are to inherit."""
