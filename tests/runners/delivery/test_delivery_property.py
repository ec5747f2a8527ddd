"""Whatever is in --outdir, delivery leaves what the runner's own function leaves without us."""

import contextlib
import errno
import json
import os
import pwd
import re
import stat
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from conformance.fixtures import unavailable
from conformance.harness import Trial
from cwl_cleanup.system.deletion import Proof, delete

STRANGER = 4242
EARLIER, MADE = 1_000_000_000, 1_100_000_000
WAYS = {"cwltool": ["move", "copy", "literal"], "toil": ["export", "move", "bypass"]}
# The owner, the user STRANGER, the group and the mask may do anything, and others nothing.
RULES = [(1, 7, -1), (2, 7, STRANGER), (4, 7, -1), (16, 7, -1), (32, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in RULES)
XATTRS = {
    "note": ("user.note", b"mine"),
    "acl": ("system.posix_acl_access", ACL),
    "default-acl": ("system.posix_acl_default", ACL),
}


class Node(NamedTuple):
    """A directory if it has `entries`, and otherwise a file. A link is a plain string."""

    mode: int = 0o644
    traits: frozenset[str] = frozenset()
    entries: dict | None = None


def trees(traits, links):
    def some(*more):
        return st.frozensets(st.sampled_from([*traits, *more]), max_size=2)

    def directories(inner, least=0):
        modes = st.sampled_from([0o755, 0o755, 0o2775, 0o1777, 0o555])
        entries = st.dictionaries(st.sampled_from("ab"), inner, min_size=least)
        return st.builds(Node, modes, some("default-acl"), entries)

    modes = st.sampled_from([0o644, 0o600, 0o666, 0o444, 0o755])
    file = st.builds(Node, modes, some("second-name"), st.none())
    leaf = st.sampled_from([file] * 4 + [st.sampled_from(links)]).flatmap(lambda it: it)
    return directories(leaf | directories(leaf | directories(leaf)), least=1)


OUTPUTS = trees(["note", "acl"], ["/file", "/directory"])
OUTDIRS = trees(["note", "acl", "owner", "group"], ["/file", "/directory", "/nothing"])


def build(path, node, outside, user, time):
    if isinstance(node, str):
        path.symlink_to(f"{outside}{node}")
        os.lchown(path, user.pw_uid, user.pw_gid)
        return
    if node.entries is None:
        path.write_text(f"{time} {path}")
    else:
        path.mkdir()
        for name, inner in node.entries.items():
            build(path / name, inner, outside, user, time)
    if "second-name" in node.traits:
        os.link(path, outside / str(path).replace("/", "-"))
    for trait in node.traits & XATTRS.keys():
        try:
            os.setxattr(path, *XATTRS[trait])
        except OSError as error:  # An older tmpfs has no user attributes.
            assert error.errno == errno.ENOTSUP
    if os.geteuid() == 0:
        owner = STRANGER if "owner" in node.traits else user.pw_uid
        os.chown(path, owner, STRANGER if "group" in node.traits else user.pw_gid)
    path.chmod(node.mode)
    os.utime(path, (time, time))


def describe(top):
    found, names = {}, {}
    for path in sorted(top.rglob("*")):
        status = path.lstat()
        facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid, status.st_nlink]
        if path.is_symlink():
            facts += [os.readlink(path)]
        else:
            facts += [{name: os.getxattr(path, name) for name in os.listxattr(path)}]
            # A rename counts as a change to a directory, which a write to a file in it does not.
            times = (MADE,) if path.is_dir() else (MADE, EARLIER)
            facts += [status.st_mtime if status.st_mtime in times else None]
            facts += [path.is_file() and path.read_text(), names.setdefault(status.st_ino, path)]
        found[str(path)] = facts
    return found


@contextlib.contextmanager
def courier(trial, runner, side):
    script = trial.write("courier.py", Path(__file__).with_name("courier.py").read_text())
    user = pwd.getpwnam(trial.user) if trial.user else None
    who = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [sys.executable, script, runner, side]
    with subprocess.Popen(argv, cwd=trial.directory, env=trial.env, **pipes, **who) as process:

        def ask(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            # Toil's own drafts, and the files in its job store, have random names.
            line = re.sub(r"[-0-9a-f]{36}|/store-[^']*", "*", process.stdout.readline())
            return json.loads(line)

        yield ask
    assert process.returncode == 0


@pytest.mark.parametrize("who", ["root", "ordinary"])
@pytest.mark.parametrize("runner", WAYS)
def test_delivery_leaves_what_stock_leaves(request, ordinary_user, elsewhere, runner, who):
    if runner == "toil":
        request.getfixturevalue("toil")
    if who == "root" and os.geteuid() != 0:
        unavailable("this needs root")
    name = ordinary_user if who == "ordinary" else None
    user, answers = pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid()), set()
    shared = Node(0o755, entries={"file": Node(), "directory": Node(0o755, entries={"a": Node()})})

    def observe(ask, outputs, outdir, way, layout):
        disks = [trial.directory, elsewhere]
        here, there = disks[layout[0]] / "from", disks[layout[1]] / "to"
        for top, node, time in [
            (here, outputs._replace(mode=0o700), MADE),
            (there, outdir, EARLIER),
        ]:
            build(top, Node(0o755, entries={"outside": shared}), None, user, time)
            build(top / "in", node, top / "outside", user, time)
        answer = ask(here / "in", there / "in", way)
        # After an error stock may have removed less of a source whose target is whole.
        seen = answer, describe(there), "error" in answer or describe(here)
        assert delete(str(here), Proof.OWN_DIRECTORY) and delete(str(there), Proof.OWN_DIRECTORY)
        return seen

    def over(*traits, mode=0o644):
        earlier = Node(0o777, entries={"a": Node(mode, frozenset(traits))})
        return example(Node(entries={"a": Node()}), earlier, WAYS[runner][-1], (1, 0))

    @settings(
        max_examples=int(os.environ.get("CWL_DELIVERY_SCENES", 100)),
        suppress_health_check=list(HealthCheck),
    )
    @given(
        OUTPUTS, OUTDIRS, st.sampled_from(WAYS[runner]), st.sampled_from([(0, 1), (1, 0), (0, 0)])
    )
    @over()
    @over("second-name")
    @over("group")
    @over("owner", mode=0o666)
    @over("note")
    @over("acl")
    @over(mode=0o444)
    @over(mode=0o666)
    def check(outputs, outdir, way, layout):
        scene = outputs, outdir, way, layout
        expected = observe(stock, *scene)
        assert observe(ours, *scene) == expected
        answers.update(expected[0])

    with (
        Trial(name) as trial,
        courier(trial, runner, "stock") as stock,
        courier(trial, runner, "ours") as ours,
    ):
        check()
    assert answers == {"outputs", "error"}
