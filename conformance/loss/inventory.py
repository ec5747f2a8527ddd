"""What is on disk, in terms that can be compared between two directories."""

import contextlib
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple


class Item(NamedTuple):
    content: str
    """A file's first words and digest, or a link's target."""
    mode: str
    owner: int
    group: int
    acl: str
    other_names: tuple[str, ...] = ()


def walk(root: Path | str) -> Iterator[tuple[str, os.stat_result]]:
    """The root and all below it. It enters mounts, follows no link, and skips what has gone."""
    pending = [os.fspath(root)]
    while pending:
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path := pending.pop())
            if stat.S_ISDIR(status.st_mode):
                pending += [os.path.join(path, name) for name in os.listdir(path)]
            yield path, status


def describe(path: str, status: os.stat_result) -> Item:
    content = ""
    if stat.S_ISLNK(status.st_mode):
        content = f"-> {os.readlink(path)}"
    elif stat.S_ISREG(status.st_mode):
        data = Path(path).read_bytes()
        words = data[:40].decode(errors="replace").strip()
        content = f"{words} ({len(data)} bytes, {hashlib.sha256(data).hexdigest()[:8]})"
    names = [name for name in os.listxattr(path, follow_symlinks=False) if "posix_acl" in name]
    acl = " ".join(f"{name}={os.getxattr(path, name).hex()}" for name in sorted(names))
    return Item(content, stat.filemode(status.st_mode), status.st_uid, status.st_gid, acl)


def tree(root: Path) -> dict[str, Item]:
    """Everything in it, by relative path, with the names that are links to the same file."""
    found = {path[len(str(root)) + 1 :]: (path, status) for path, status in walk(root)}
    names = defaultdict(set)
    for name, (_, status) in found.items():
        names[status.st_dev, status.st_ino].add(name)
    return {
        name: describe(path, status)._replace(
            other_names=tuple(sorted(names[status.st_dev, status.st_ino] - {name}))
        )
        for name, (path, status) in found.items()
    }


def whole_outputs(root: Path, catalogue: Mapping[bytes, str]) -> dict[str, str]:
    """For each file below the root that has the content of an output: which output it is."""
    sizes, found = set(map(len, catalogue)), {}
    for path, status in walk(root):
        if stat.S_ISREG(status.st_mode) and status.st_size in sizes:
            with contextlib.suppress(FileNotFoundError):
                if name := catalogue.get(Path(path).read_bytes()):
                    found[os.path.relpath(path, root)] = name
    return found


def difference(expected: Item | None, found: Item | None) -> str:
    """In words, and empty if there is none."""
    if expected is None or found is None:
        return "" if expected is found else "is gone" if found is None else "is extra"
    fields = zip(Item._fields, expected, found, strict=True)
    return ", ".join(f"has the {name} {b!r} for {a!r}" for name, a, b in fields if a != b)
