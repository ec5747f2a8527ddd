"""Only our own: the one function that deletes."""

import ast
import os
import subprocess
from pathlib import Path

import pytest
from support import ended, python

import cwl_cleanup
from conformance.harness import Trial
from cwl_cleanup.system.deletion import Proof, delete

PACKAGE = Path(cwl_cleanup.__file__).parent
DELETERS = {"unlink", "rmdir", "removedirs", "rmtree", "chmod", "fchmod", "lchmod"}


def nodes():
    for path in PACKAGE.rglob("*.py"):
        yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text())))


def test_no_other_code_deletes_or_changes_a_mode():
    def is_deleter(node):
        if isinstance(node, ast.ImportFrom) and node.module in ("os", "shutil"):
            return any(name.name in {*DELETERS, "remove"} for name in node.names)
        return isinstance(node, ast.Attribute) and (
            node.attr in DELETERS or ast.unparse(node) == "os.remove"
        )

    assert {name for name, node in nodes() if is_deleter(node)} == {"deletion.py"}


def test_no_caller_ignores_a_failure():
    def swallows(node):
        if isinstance(node, ast.With):
            return any("suppress(" in ast.unparse(item) for item in node.items)
        handlers = node.handlers if isinstance(node, ast.Try) else ()
        return any(isinstance(handler.body[0], ast.Pass) for handler in handlers)

    def deletes(node):
        calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))
        return any(ast.unparse(call.func) == "delete" for call in calls)

    assert len({name for name, node in nodes() if isinstance(node, ast.Expr) and deletes(node)}) > 2
    assert [name for name, node in nodes() if swallows(node) and deletes(node)] == []


@pytest.fixture
def precious(tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious/data").touch()
    yield tmp_path / "precious"
    assert (tmp_path / "precious/data").exists()


@pytest.mark.parametrize("proof", [Proof.OWN_DIRECTORY, Proof.AS_STOCK])
def test_links_are_never_followed(tmp_path, precious, proof):
    (tmp_path / "ours/inner").mkdir(parents=True)
    (tmp_path / "ours/inner/link").symlink_to(precious)
    (tmp_path / "link").symlink_to(precious)
    assert delete(str(tmp_path / "ours"), proof)
    assert delete(str(tmp_path / "link"), proof)
    assert os.listdir(tmp_path) == ["precious"]


def test_each_proof_goes_no_further_than_it_proves(precious):
    assert not delete(str(precious), Proof.EMPTY)
    with pytest.raises(OSError, match="precious"):
        delete(str(precious), Proof.OWN_FILE)
    with pytest.raises(NotADirectoryError):
        delete(str(precious / "data"), Proof.EMPTY)


@pytest.mark.parametrize("proof", Proof)
def test_what_is_absent_is_no_failure(tmp_path, proof):
    assert delete(str(tmp_path / "no/such"), proof)


def test_what_is_spared_stays_and_the_rest_goes(tmp_path, precious):
    (tmp_path / "other").touch()
    assert not delete(str(tmp_path), Proof.OWN_DIRECTORY, spare=str(precious).__eq__)
    assert os.listdir(tmp_path) == ["precious"]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_a_bind_mount_is_never_entered(tmp_path, precious):
    (mount := tmp_path / "ours/mount").mkdir(parents=True)
    (tmp_path / "ours/other").touch()
    subprocess.run(["mount", "--bind", precious, mount], check=True)
    try:
        with pytest.raises(OSError, match="ours/mount"):
            delete(str(tmp_path / "ours"), Proof.OWN_DIRECTORY)
    finally:
        subprocess.run(["umount", mount], check=True)
    assert os.listdir(tmp_path / "ours") == ["mount"]


PROTECTED = """
    import os, sys
    from cwl_cleanup.system.deletion import Proof, delete
    os.makedirs("tree/inner")
    open("tree/inner/file", "w")
    os.chmod("tree/inner", 0o500)
    delete("tree", Proof[sys.argv[1]])
"""


def test_a_mode_is_changed_only_in_a_directory_that_we_made(ordinary_user):
    with Trial(ordinary_user) as trial:
        ended(python(trial, PROTECTED, "OWN_DIRECTORY"))
        assert not (trial.directory / "tree").exists()
        assert "tree/inner/file" in ended(python(trial, PROTECTED, "AS_STOCK"), 1).stderr
        assert (trial.directory / "tree/inner").stat().st_mode & 0o777 == 0o500
