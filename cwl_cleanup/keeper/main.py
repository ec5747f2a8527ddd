"""The released entry point of the warden's process.

A run that began before an upgrade starts `take-over` and `reap` through this name, so it stays.
"""

from ..warden.main import main

__all__ = ["main"]
