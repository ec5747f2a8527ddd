"""A workflow's temporary, staging and output directories. The warden or `reap` clears them.

A longer name could break a tool, as when a socket in its TMPDIR no longer fits in an address. So
there is no tag. The eight random characters that cwltool puts in a name come from a secret seed
instead, and one record covers all the directories before any is made.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, TypedDict

from ...core.records import ResourceRecord
from ...core.report import kept_output
from ...core.states import Resource
from ...system import system
from ...system.deletion import Proof, delete
from ...system.file_trees import Trees, holds_anything, own_status
from ...system.isolated import Progress
from ..interface import Phase, ResourceKind, TeardownContext
from . import notes
from .removal import Removal, Swept, keep_nested, keep_own, remove, sparing

_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_"
_PRIME = 2**127 - 1

Holds = Literal["temporary", "downloads", "outputs"]
Removes = Literal["all", "empty", "nothing"]


class Series(TypedDict):
    """The first `count` names that the seed gives, each after `prefix`, which is a real path."""

    prefix: str
    seed: str
    count: int
    holds: Holds
    removes: Removes


class ScratchRecord(ResourceRecord):
    """`journal` is a file with a line of JSON for each step that started: its name and directory.

    A line with no name comes before a note for an outer run, whose step may then never start.

    Under Toil, `job_outputs` is where the step's outputs wait to be uploaded, and `move_kept_to`
    is outside the directory that Toil will remove.
    """

    series: list[Series]
    journal: str | None
    cache: str | None
    job_outputs: str | None
    move_kept_to: str | None


def path_in(series: Series, number: int) -> str:
    """That member of the series. The chance that a stranger has its name is 1 in 3 * 10**12."""
    # A modular power scatters the numbers as a hash would, and hashlib takes 10 ms to import.
    digest = pow((int(series["seed"], 16) << 32) + number, 65537, _PRIME).to_bytes(16, "little")
    return series["prefix"] + "".join(_CHARACTERS[byte % len(_CHARACTERS)] for byte in digest[:8])


def existing(series: Series) -> Iterator[str]:
    """The members that exist and are this user's. It blocks."""
    paths = (path_in(series, number) for number in range(series["count"]))
    return (path for path in paths if own_status(path))


class ScratchKind(ResourceKind[ScratchRecord]):
    """What holds outputs is listed in the report, and goes only if it is empty or unwanted."""

    record_type = ScratchRecord
    phase = Phase.OUTPUTS
    is_shown_by_ps = False

    def load(
        self, records: Mapping[str, ScratchRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        return (_Scratch(key, record, context) for key, record in records.items())

    def describe(self, record: ScratchRecord) -> str:
        return f"{_place(record)}, except kept outputs"

    def on_release(self, record: ScratchRecord) -> None:
        if record["journal"]:
            delete(record["journal"], Proof.OWN_FILE)


class _Scratch(Removal):
    """While something may still be running, it removes nothing, and stays registered.

    If the registry cannot hold it for `reap`, it lists its directories as kept, for `prune`.
    """

    def __init__(self, key: str, record: ScratchRecord, context: TeardownContext) -> None:
        super().__init__("directory", _place(record), [key], context)
        self._record = record
        self._may_remove = context.is_work_gone()
        self._is_last_chance = not context.can_wait_for_reap()
        self._in_use = {s.get("directory"): s["step"] for s in context.findings.spared}
        """The directories of the containers and jobs that were left running."""

    def remaining(self) -> Collection[str]:
        return super().remaining() if self._may_remove else self.keys

    def _sweep(self, swept: Swept, progress: Progress) -> None:
        trees = Trees(progress)
        self._sweep_outputs(swept, progress)
        for series in self._record["series"]:
            progress(series["prefix"])
            paths = list(existing(series)) if series["holds"] != "outputs" else []
            if paths and series["holds"] == "downloads":  # A result may be a link to one.
                linked = trees.link_targets(k["path"] for k in swept["kept"] if k["finished"])
                paths = [path for path in paths if path not in linked]
            for path in paths:
                if self._remove_if_allowed(path, series["removes"], swept, progress):
                    continue
                if path in self._in_use:
                    swept["kept"].append(keep_own(path, self._in_use[path], False, None))
                elif move_to := self._record["move_kept_to"]:  # Toil will remove it if we do not.
                    swept["kept"] += keep_nested(path, move_to, progress)
                elif self._is_last_chance and _may_go(path, series["removes"]):
                    swept["kept"].append(keep_own(path, None, False, None))

    def _remove_if_allowed(
        self, path: str, removes: Removes, swept: Swept, progress: Progress
    ) -> bool:
        """Returns whether it was allowed. A failure goes into `swept`."""
        if removes == "nothing" or not self._may_remove or path in self._in_use:
            return False
        progress(path)
        try:
            was_empty = delete(path, Proof.EMPTY)  # Most are, and need no look inside.
        except OSError:  # It may be a file. If it has to go and cannot, `remove` reports that.
            was_empty = False
        if was_empty:
            swept["removed"] += 1
            return True
        if not _may_go(path, removes):
            return False
        move_to = self._record["move_kept_to"]
        nested = keep_nested(path, move_to, progress) if holds_anything(path) else []
        swept["kept"] += nested
        remove(path, Proof.OWN_DIRECTORY, swept, sparing(nested, progress))
        return True

    def _sweep_outputs(self, swept: Swept, progress: Progress) -> None:
        real_parent = functools.cache(os.path.realpath)

        def real(path: str) -> str:
            progress(path)
            parent, name = os.path.split(path)
            is_plain = name and not os.path.islink(path)
            return os.path.join(real_parent(parent), name) if is_plain else os.path.realpath(path)

        record = self._record
        journal = {real(directory): name for name, directory in _read_journal(record["journal"])}
        steps = {path: name for path, name in journal.items() if name is not None}
        own: dict[str, Removes] = {}
        for series in record["series"]:
            progress(series["prefix"])
            if series["holds"] == "outputs":
                own |= dict.fromkeys(existing(series), series["removes"])
                if record["job_outputs"] and own_status(record["job_outputs"]):
                    own[record["job_outputs"]] = "nothing" if steps else "empty"
        unfinished = {real(k["path"]): k for k in self._context.findings.kept if not k["finished"]}

        for path in {**journal, **own}:
            progress(path)
            step = unfinished[path]["step"] if path in unfinished else steps.get(path)
            finished = path in steps and path not in unfinished
            swept["seen"] += [unfinished[path]["path"]] if path in unfinished else []
            if path == record["job_outputs"]:
                step, finished = next(iter(steps.values()), None), True
            is_removed = path in own and self._remove_if_allowed(path, own[path], swept, progress)
            stays = not is_removed and holds_anything(path)
            if stays and path in own:
                # Toil removes its directory even if something may still be running in there.
                swept["kept"].append(keep_own(path, step, finished, record["move_kept_to"]))
            elif stays:
                entry = kept_output(path, step, system.host_identity()["host"], finished)
                swept["kept"].append(
                    {**entry, "in_cache": os.path.dirname(path) == record["cache"]}
                )
            if notes.exists(path) and not holds_anything(path):
                try:
                    notes.remove(path)
                except OSError as error:
                    swept["left"].append(f"could not remove {notes.path_of(path)} ({error})")


def _may_go(path: str, removes: Removes) -> bool:
    return removes == "all" or (removes == "empty" and not holds_anything(path))


def _place(record: ScratchRecord) -> str:
    parents = dict.fromkeys(os.path.dirname(series["prefix"]) for series in record["series"])
    return f"scratch in {', '.join(parents)}"


def _read_journal(path: str | None) -> Iterator[tuple[str | None, str]]:
    """Each step's name and directory. A line that a full disk tore only costs us a name."""
    with contextlib.suppress(OSError), open(path or "", "rb") as journal:
        for line in journal:
            with contextlib.suppress(ValueError, TypeError):
                name, directory = json.loads(line)
                yield None if name is None else str(name), os.fspath(directory)
