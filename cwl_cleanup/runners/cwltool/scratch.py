"""In cwltool: names its scratch directories and downloads, so that the warden can find them."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import PurePath
from types import ModuleType
from typing import IO, Any, NamedTuple, TypeVar

from ...client import context
from ...client.run import Registration, Run
from ...core import kept
from ...core.records import KeptOutput
from ...core.report import Findings
from ...core.text import printable
from ...resources.files import notes
from ...resources.files.removal import keep_nested, sparing
from ...resources.files.scratch import Holds, Removes, ScratchRecord, Series, existing, path_in
from ...system import system
from ...system.deletion import Proof
from ...system.file_trees import Trees, holds_anything
from .. import patching
from ..module_proxy import ModuleProxy

T = TypeVar("T")

_FIRST_COUNT = 32


class ToilJob(NamedTuple):
    """A Toil job's own directory, and where kept outputs must go if Toil will remove that."""

    directory: str
    move_kept_to: str | None


toil_job: ContextVar[ToilJob | None] = ContextVar("cwl_cleanup job", default=None)
current: ContextVar[Scratch | None] = ContextVar("cwl_cleanup scratch", default=None)
before_spawn: ContextVar[bool] = ContextVar("cwl_cleanup before spawn", default=False)
"""Just before a step starts, an "output directory" is made only for its job script."""


def way_out_of_job(path: str) -> str | None:
    """If Toil will remove this path with its job's directory: where to move it, to keep it."""
    job = toil_job.get()
    is_inside = job and os.path.realpath(path).startswith(job.directory + os.sep)
    return job.move_kept_to if job and is_inside else None


class Scratch:
    """What one execution of a workflow makes on disk. Any thread may use it.

    It is registered before the first directory is made, and again only when a series has to grow.
    """

    def __init__(
        self, run: Run, temporary: Removes, outputs: Removes, runtime: Any | None = None
    ) -> None:
        """`temporary` and `outputs` say what a cancel removes of each."""
        self.run = run
        self.temporary, self.outputs = temporary, outputs
        job = toil_job.get()
        outdir = os.path.realpath(runtime.outdir) if runtime and runtime.outdir else ""
        cache = runtime.cachedir if runtime else None
        self._record: ScratchRecord = {
            "kind": "scratch",
            "series": [],
            "journal": None,
            "cache": os.path.realpath(cache) if cache else None,
            "job_outputs": outdir if job and outdir.startswith(job.directory + os.sep) else None,
            "move_kept_to": job.move_kept_to if job else None,
        }
        self._series: dict[tuple[str, Holds, Removes], tuple[Series, list[int]]] = {}
        self._registration: Registration | None = None
        self._journal: int | None = None
        self._in_use: set[str] = set()
        self._empty: deque[str] = deque()
        self._leaves_notes = system.is_nested() and bool(cache or outputs != "all")
        self._notes: dict[str, notes.Note] = {}
        self._reported: set[str] = set()
        self._lock = threading.Lock()

    def make(self, prefix: str, holds: Holds, removes: Removes, create: Callable[[str], T]) -> T:
        """As `mkdtemp`, with a name just as long. `create` must fail if the path exists."""
        while True:
            with contextlib.suppress(FileExistsError):
                # The caller gets the prefix as it spelled it, and the record has the real path.
                directory = os.path.dirname(prefix)
                name = os.path.basename(self._next_path(prefix, holds, removes))
                return create(os.path.join(os.path.abspath(directory), name))

    def make_temporary(self, prefix: str) -> str:
        """A step's temporary or staging directory."""
        path = self.make(prefix, "temporary", self.temporary, _make_directory)
        if self.temporary == "all":
            self._in_use.add(path)
        return path

    def remove_temporary(self, path: str) -> bool:
        """If it is one of those, remove it, now or in `remove_empty`. Returns whether it is."""
        if path not in self._in_use:
            return False
        self._in_use.remove(path)
        if holds_anything(path):
            self.remove(path, Proof.OWN_DIRECTORY)
        else:
            self._empty.append(path)
        return True

    def remove_empty(self) -> None:
        """Call this while waiting for a step. `clear` or the warden removes the last step's.

        Between two short steps, removing two directories would take a tenth of their time.
        """
        with contextlib.suppress(IndexError):  # Another step's thread may take the last one.
            while path := self._empty.popleft():
                self.run.delete(path, Proof.EMPTY)

    def remove(self, path: str, proof: Proof) -> None:
        """Remove a directory of ours, except for what a nested run keeps in it."""
        path = _with_real_parent(path)
        self.run.delete(path, proof, sparing(self._keep_nested(path)))

    def _keep_nested(self, path: str) -> list[KeptOutput]:
        nested, findings = keep_nested(path, way_out_of_job(path)), Findings()
        findings.kept = [entry for entry in nested if entry["path"] not in self._reported]
        for entry in findings.kept:
            self._reported.add(entry["path"])
            self.run.log.say(
                f"for a nested run, kept {kept.describe(entry, self.run.info['host'])}"
            )
        self.run.add_findings(findings.to_record())
        return nested

    def note_for_outer_run(self, name: str, directory: str, finished: bool) -> None:
        """If this run is nested, keep the outer one from removing this step's output directory."""
        if self._leaves_notes:
            self._notes[directory] = notes.Note(name, finished)
            try:
                notes.write(directory, self._notes[directory])
            except OSError as error:
                self.run.warn(printable(f"the outer run may remove {directory} ({error})"))

    def before_step(self, name: str, directory: str) -> None:
        """A tool may write, and its run be cut off, before we hear that it has started."""
        if self._leaves_notes:
            self._add_to_journal(None, directory)
            self.note_for_outer_run(name, directory, finished=False)

    def note_step(self, name: str, directory: str) -> None:
        """Write down whose output directory this is, once that step has started."""
        self._add_to_journal(name, directory)

    def _add_to_journal(self, name: str | None, directory: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._journal is None and self._registration:
                path = self.run.private_file(f"steps-{self._registration.key}.jsonl")
                self._journal = os.open(path or "", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                self._record["journal"] = path
                self._registration.update(self._record)
            if self._journal is not None:
                os.write(self._journal, json.dumps([name, directory]).encode() + b"\n")

    def leave_to_warden(self) -> None:
        """After a cancel: the warden clears it once the steps are proved gone."""
        if self._journal is not None:
            os.close(self._journal)
            self._journal = None

    def clear(self, results: Iterable[str] = ()) -> None:
        """When no step is left: remove what cwltool missed, unless a result leads to it.

        `results` are the paths of the final outputs. A directory that holds outputs always stays.
        """
        self.leave_to_warden()
        found = [
            (series, path)
            for series, (used,) in self._series.values()
            for path in existing({**series, "count": used})
            if series["removes"] != "nothing"
        ]
        full = {path for _, path in found if os.path.isfile(path) or holds_anything(path)}
        outputs = {path for series, path in found if series["holds"] == "outputs"} & full
        needed = {*map(os.path.realpath, results if found else ()), *outputs}
        if full - outputs:
            needed |= Trees().link_targets(list(needed))
        needed |= {str(parent) for path in needed for parent in PurePath(path).parents}
        for series, path in found:
            if path not in needed and (path not in full or series["removes"] == "all"):
                self.remove(path, Proof.OWN_DIRECTORY)
        for directory, note in self._notes.items():
            if note.finished or not holds_anything(directory):  # The report lists the others.
                self.run.delete(notes.path_of(directory), Proof.OWN_FILE)
        if self._record["job_outputs"]:  # Toil has yet to upload them.
            self.run.on_close(lambda: self._leave_to_toil(full))
        else:
            self._release()

    def _leave_to_toil(self, directories: Iterable[str]) -> None:
        if not self.run.cancellation.cause:
            for path in filter(way_out_of_job, directories):
                self._keep_nested(path)
            self._release()

    def _release(self) -> None:
        if self._registration:
            self._registration.release()

    def _next_path(self, prefix: str, holds: Holds, removes: Removes) -> str:
        with self._lock:
            if (prefix, holds, removes) not in self._series:
                directory, stem = os.path.split(prefix)
                series: Series = {
                    "prefix": os.path.join(os.path.realpath(directory), stem),
                    "seed": os.urandom(16).hex(),
                    "count": 0,
                    "holds": holds,
                    "removes": removes,
                }
                self._series[prefix, holds, removes] = series, [0]
                self._record["series"].append(series)
            series, used = self._series[prefix, holds, removes]
            if used[0] == series["count"]:
                series["count"] = max(_FIRST_COUNT, 2 * series["count"])
                key = self._registration.key if self._registration else None
                self._registration = self.run.register(self._record, key)
            used[0] += 1
            return path_in(series, used[0] - 1)


def _with_real_parent(path: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(os.path.realpath(parent), name)


def remove_intermediate(directory: str) -> bool:
    """Remove a step's output directory if it is empty, or all but what a nested run keeps there.

    Returns False, having done nothing, if the directory is cwltool's to remove.
    """
    if (scratch := _current()) is None:
        return False
    if scratch.run.delete(directory, Proof.EMPTY):
        return True
    if has_nested := any(notes.find(directory)):
        scratch.remove(directory, Proof.AS_STOCK)
    return has_nested


def _current() -> Scratch | None:
    scratch = current.get()
    return scratch if scratch and scratch.run is context.current() else None


def patch(module: ModuleType) -> None:
    """Wrap the functions with which this module makes something temporary."""
    if module.__name__ == "cwltool.context":
        runtime = module.RuntimeContext
        patching.wrap(runtime, "create_outdir")(_create_outdir)
        patching.wrap(runtime, "create_tmpdir")(_create_tmpdir)
        patching.wrap(runtime, "get_stagedir")(_get_stagedir)
    elif module.__name__ == "cachecontrol.filewrapper":
        patching.wrap(module, "NamedTemporaryFile")(_create_buffer)
    elif module.__name__ == "cwltool.utils":
        patching.wrap(module, "NamedTemporaryFile")(_create_download)
    else:
        patching.wrap(module, "create_tmp_dir")(_create_tmp_dir)
    if module.__name__ == "cwltool.job":
        vars(module)["shutil"] = ModuleProxy(shutil, _choose_rmtree)


def _make_directory(path: str) -> str:
    os.mkdir(path, 0o700)
    return path


def _create_outdir(original: Callable[[Any], str], runtime: Any) -> str:
    scratch = _current()
    if scratch is None:
        return original(runtime)
    if before_spawn.get():  # A job script holds secrets, so it goes whatever the user keeps.
        return scratch.make(runtime.tmp_outdir_prefix, "temporary", "all", _make_directory)
    return scratch.make(runtime.tmp_outdir_prefix, "outputs", scratch.outputs, _make_directory)


def _create_tmp_dir(original: Callable[[str], str], prefix: str) -> str:
    scratch = _current()
    if scratch is None:
        return original(prefix)
    return scratch.make_temporary(prefix)


def _choose_rmtree(name: str, value: Any) -> Any:
    scratch = _current() if name == "rmtree" else None
    if scratch is None:
        return value
    return lambda path, *args, **kwargs: (
        scratch.remove_temporary(path) or value(path, *args, **kwargs)
    )


def _create_tmpdir(original: Callable[[Any], str], runtime: Any) -> str:
    return _create_tmp_dir(lambda prefix: original(runtime), runtime.tmpdir_prefix)


def _get_stagedir(original: Callable[[Any], str], runtime: Any) -> str:
    return original(runtime) if runtime.stagedir else _create_tmpdir(original, runtime)


def _create_buffer(original: Callable[..., IO[bytes]], *args: Any, **kwargs: Any) -> IO[bytes]:
    """The HTTP cache's own copy of a download. With no name, it goes even after a KILL."""
    if _current() is None or (args, kwargs) != (("rb+",), {"delete": True}):
        return original(*args, **kwargs)
    return tempfile.TemporaryFile("rb+")


def _create_download(original: Callable[..., IO[bytes]], *args: Any, **kwargs: Any) -> IO[bytes]:
    scratch = _current()
    if scratch is None or args or kwargs != {"mode": "wb", "delete": False}:
        return original(*args, **kwargs)

    def create(path: str) -> IO[bytes]:
        return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))

    prefix = os.path.join(tempfile.gettempdir(), tempfile.gettempprefix())
    return scratch.make(prefix, "downloads", scratch.temporary, create)
