"""A lived-in `--outdir`: the disk that it is on, its rules, and what earlier work left in it."""

import os
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..harness import Trial
from .workflow import TABLE, Output, Workflow, content

Disk = Literal["same", "link", "another", "bind mount", "full"]
Custom = Literal["plain", "setgid", "ACL", "sticky"]
Earlier = Literal[
    "plain",
    "read-only",
    "foreign",
    "shared",
    "setgid",
    "ACL",
    "hard link",
    "link",
    "broken link",
    "mount point",
    "other type",
]
"""A foreign result is a colleague's. So is a shared one, but anybody may write to that."""

COLLEAGUE, GROUP = 4241, 4242
_PAGE = 4096


@dataclass(frozen=True)
class Outdir:
    disk: Disk = "same"
    custom: Custom = "plain"
    earlier: tuple[tuple[str, Earlier], ...] = ()
    """What already has the name of an output."""
    room: float = 1
    """What is free on a full disk, as a share of what the outputs need."""


class Lab:
    """The user's own directory, with `out`, an input, and the far ends of links and mounts."""

    def __init__(self, trial: Trial, outdir: Outdir, workflow: Workflow) -> None:
        self._trial = trial
        self.directory = trial.mkdir("lab")
        self.out, self.table = self.directory / "out", self.directory / TABLE
        self._archive = trial.mkdir("lab/archive")
        self._write(self.table, content(TABLE))
        self._make_out(outdir.disk)
        self._write(self.out / "notes.txt", b"my notes")
        self._write(self.out / ".hidden" / "settings", b"my settings")
        outputs = {output.name: output for output in workflow.outputs}
        for name, kind in outdir.earlier:
            self._leave(outputs[name], kind)
        self._apply(outdir.custom, self.out)
        if outdir.disk == "full":
            needed = sum(len(data) // _PAGE + 1 for data in workflow.results().values())
            size = shutil.disk_usage(self.out).used + int(needed * outdir.room) * _PAGE
            _call("mount", f"-oremount,size={size}", self.out)

    def _make_out(self, disk: Disk) -> None:
        if disk == "link":
            self.out.symlink_to(self._trial.mkdir("lab/volume").name)
            return
        self.out.mkdir()
        if disk == "bind mount":
            self._mount(self.out, "--bind", self._trial.mkdir("lab/volume"))
        elif disk != "same":
            self._mount(self.out, "-ttmpfs", "-omode=755", "out")
        self._own(self.out)

    def _leave(self, output: Output, kind: Earlier) -> None:
        path, far = self.out / output.name, self._archive / output.name
        if kind == "other type":
            self._write(path if output.files else path / "notes.txt", b"in the way")
        elif kind == "broken link":
            self._link(path, far)
        elif kind == "link":
            self._write_result(self._archive, output)
            self._link(path, far)
        elif kind == "mount point":
            self._write_result(self._archive, output)
            (path.mkdir if output.files else path.touch)()
            self._mount(path, "--bind", far)
        elif kind == "hard link":
            self._write_result(self.out, output)
            os.link(self.out / output.paths[0], self.out / f"published-{output.name}")
        else:
            self._write_result(self.out, output)
            for each in [path, *path.rglob("*")]:
                self._apply(kind, each)

    def _write_result(self, parent: Path, output: Output) -> None:
        for name in output.paths:
            self._write(parent / name, f"earlier {name}".ljust(output.size + 1).encode())
        if output.files:
            self._write(parent / output.name / "notes.txt", b"my notes on this result")

    def _apply(self, kind: Earlier | Custom, path: Path) -> None:
        is_directory = path.is_dir()
        if kind == "read-only":
            path.chmod(0o555 if is_directory else 0o444)
        elif kind in ("foreign", "shared", "sticky"):
            os.chown(path, COLLEAGUE, GROUP)
            mode = {"foreign": 0o755, "shared": 0o777, "sticky": 0o1777}[kind]
            path.chmod(mode if is_directory else mode & 0o666)
        elif kind == "setgid":
            os.chown(path, -1, GROUP)
            path.chmod(0o2775 if is_directory else 0o660)
        elif kind == "ACL":
            for which in ["access", "default"] if is_directory else ["access"]:
                os.setxattr(path, f"system.posix_acl_{which}", _acl(0o7 if is_directory else 0o6))

    def _write(self, path: Path, data: bytes) -> None:
        for parent in reversed(path.parents):
            if not parent.exists():
                parent.mkdir()
                self._own(parent)
        path.write_bytes(data)
        self._own(path)

    def _link(self, path: Path, target: Path) -> None:
        path.symlink_to(os.path.relpath(target, self.out))
        self._own(path)

    def _own(self, path: Path) -> None:
        owner = self.directory.stat()
        os.lchown(path, owner.st_uid, owner.st_gid)

    def _mount(self, point: Path, *arguments: str | Path) -> None:
        _call("mount", *arguments, point)
        # If this fails, the mount still goes with the namespace.
        self._trial.defer(lambda: subprocess.run(["umount", "--lazy", point], check=False))


def _acl(rights: int) -> bytes:
    """In the kernel's format: the owner and the colleague have these rights, and others none."""
    owner, named_user, group, mask, others = 0x01, 0x02, 0x04, 0x10, 0x20
    entries = [
        (owner, rights, -1),
        (named_user, rights, COLLEAGUE),
        (group, rights & 0o5, -1),
        (mask, rights, -1),
        (others, 0, -1),
    ]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def _call(*argv: str | Path) -> None:
    subprocess.run(argv, check=True)
