"""In cwltool: a step that updates files in place must not leave a half-changed cache entry a hit.

We may all be killed while it runs. So the entries stop being hits before it starts, and become
hits again only when it is known how it ended.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from cwltool.errors import WorkflowException

from ...core.text import printable
from . import cache, cache_entries
from .cache_entries import STATUS, Hold, Name
from .execution import Execution


class Update:
    """One step's hold on the entries that it may change. Use it on that step's thread."""

    def __init__(self, execution: Execution, step: str, cachedir: str, outdir: str) -> None:
        self._execution = execution
        self._step = step
        self._cache = os.path.realpath(cachedir)
        self._own = os.path.realpath(outdir)
        self._before: dict[str, os.stat_result] = {}
        self._holds: dict[str, Hold] = {}

    def begin(self, paths: Iterable[str]) -> list[int]:
        """Lock and invalidate the entries, and return the locks. Call `end` even if it raises."""
        files = self._in_cache(paths)
        holders = self._holders(files)
        # Every run takes them in one order, so that no two wait for each other.
        for entry in sorted(holders | self._linkers(files)):
            if entry != self._own and entry not in self._execution.uncached:
                self._take(entry, is_input=entry in holders)
        self._before = self._in_cache(paths)
        return [hold.status.fileno() for hold in self._holds.values() if hold.status]

    def end(self, has_succeeded: bool, is_over: bool) -> None:
        """Give up the entries. Unless the step `is_over`, it may yet change any of them."""
        changed = {
            path: status
            for path, status in ({} if has_succeeded else self._before).items()
            if not (is_over and _is_unchanged(path, status))
        }
        spoiled = self._holders(changed) | self._linkers(changed)
        with contextlib.ExitStack() as each:  # It goes on past one that raises.
            while self._holds:
                entry, hold = self._holds.popitem()
                each.callback(self._release, entry, hold, entry in spoiled)

    def _in_cache(self, paths: Iterable[str]) -> dict[str, os.stat_result]:
        """All in the cache that the step can write to by these paths, by real path."""
        found: dict[str, os.stat_result] = {}
        pending = list(paths)
        while pending:
            top = os.path.realpath(pending.pop())
            if top not in found and cache_entries.holding(top, self._cache):
                for path, status in cache_entries.walk(top):
                    found[path] = status
                    pending += [path] if stat.S_ISLNK(status.st_mode) else []
        return found

    def _holders(self, files: Iterable[str]) -> set[str]:
        start = len(self._cache) + 1
        return {os.path.join(self._cache, path[start:].partition(os.sep)[0]) for path in files}

    def _linkers(self, files: Mapping[str, os.stat_result]) -> set[str]:
        """The execution's finished entries that link to one of the files, or to a parent."""
        if not files:
            return set()
        names: set[Name] = {*files, *((s.st_dev, s.st_ino) for s in files.values())}
        for directory in set(map(os.path.dirname, files)):
            names |= {directory, *map(str, PurePath(directory).parents)}
        used, linkers = self._execution.used_entries, set()
        for entry, links in used.copy().items():
            if links is None:
                links = used[entry] = cache_entries.links(entry)
            if not links.isdisjoint(names):
                linkers.add(entry)
        return linkers

    def _take(self, entry: str, is_input: bool) -> None:
        execution = self._execution
        hold = execution.holds.setdefault(entry, Hold())
        with hold.mutex:
            if entry in execution.uncached:  # A parallel step has just spoiled it.
                return
            if not hold.steps:
                hold.status = status = open(entry + STATUS, "a+")  # noqa: SIM115
                cache.wait_for_lock(execution, status, exclusive=True)
                status.seek(0)
                if status.read() != "success":
                    status.close()
                    if is_input and entry in execution.used_entries:
                        raise WorkflowException(
                            f"not started: another run may have left its input in {entry} "
                            "half-changed. The next run will make that again"
                        )
                    return
                # A twin of the step that made it now comes back when we have finished.
                execution.cache_locks[entry] = status
                hold.made_at = os.fstat(status.fileno()).st_mtime_ns
                status.truncate(0)
            hold.steps += 1
            self._holds[entry] = hold

    def _release(self, entry: str, hold: Hold, is_spoiled: bool) -> None:
        with hold.mutex:
            hold.steps -= 1
            if is_spoiled and hold.made_at is not None:
                hold.made_at = None
                text = f"step {self._step} did not finish its update of {entry}"
                self._execution.run.warn(printable(f"{text}; resuming makes that entry again"))
            if hold.steps or hold.status is None:
                return
            with hold.status as status:
                if hold.made_at is None:
                    cache.keep_to_ourselves(self._execution, entry)
                    return
                try:
                    os.write(status.fileno(), b"success")
                    # `is_outdated` must not take this for a new entry.
                    os.utime(status.fileno(), ns=(hold.made_at, hold.made_at))
                except OSError as error:
                    self._execution.run.warn(printable(f"could not restore {status.name}: {error}"))
                cache.unlock(status.fileno())


def _is_unchanged(path: str, before: os.stat_result) -> bool:
    try:
        now = os.lstat(path)
    except OSError:
        return False
    fields = ("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
    return all(getattr(now, field) == getattr(before, field) for field in fields)
