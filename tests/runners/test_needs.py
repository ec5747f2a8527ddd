"""The list in `runners/needs/` is complete, and each of its entries is checked."""

import ast
import functools
import io
import json
import select
import sys
import threading
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest
from support import ended, python

import cwl_cleanup
from cwl_cleanup.runners.needs import PARTS

pytestmark = pytest.mark.slow

PACKAGE = Path(cwl_cleanup.__file__).parent
SOURCES = [PACKAGE / "activation.py", *(PACKAGE / "runners").rglob("*.py")]
SOURCES = [path for path in SOURCES if path.parent.name != "needs" and path.name != "patching.py"]
THEIRS = ("cwltool", "cwl_utils", "schema_salad", "toil")
THEIR_TYPES = ("Any", "ModuleType", "RuntimeContext")
# The runners hand us objects of these kinds too.
PLAIN = (dict, list, set, str, functools.partial, io.FileIO, threading.Condition())
NEEDS = [need for part in PARTS for need in part.needs]


@functools.cache
def all_nodes():
    return [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]


def nodes(kind):
    return [node for node in all_nodes() if type(node) is kind]


def test_every_import_is_listed():
    imported = {alias.name for node in nodes(ast.Import) for alias in node.names}
    for node in nodes(ast.ImportFrom):
        imported |= {f"{node.module}.{alias.name}" for alias in node.names if not node.level}
    listed = {name for need in NEEDS for name in (str(need), need.module)}
    assert {name for name in imported if name.split(".")[0] in THEIRS} - listed == set()


def test_every_wrapped_name_is_listed():
    calls = [node for node in nodes(ast.Call) if ast.unparse(node.func) == "patching.wrap"]
    names = {call.args[1].value for call in calls if isinstance(call.args[1], ast.Constant)}
    for loop in nodes(ast.For):
        if "patching.wrap(" in ast.unparse(loop) and isinstance(loop.iter, ast.Tuple):
            names |= {item.value for item in loop.iter.elts if isinstance(item, ast.Constant)}
    assert names == {need.path.rpartition(".")[2] for need in NEEDS if need.kind == "wraps"}


CHANGES = """
    import json, sys, types
    import cwltool.main, toil.cwl.cwltoil, toil.worker
    import cwl_cleanup.runners.protection as protection
    from cwl_cleanup.runners.needs import PARTS, checks

    def everything():
        found = {}
        for name, module in list(sys.modules.items()):
            for key, value in vars(module).items() if name.startswith(tuple(sys.argv[1:])) else ():
                found[f"{name}.{key}"] = value
                if isinstance(value, type) and value.__module__ == name:
                    found |= {f"{name}.{key}.{member}": it for member, it in vars(value).items()}
        return found

    assert not any(checks.problem_with(part) for part in PARTS if part.when in sys.modules)
    before = everything()
    protection.install()
    after = everything()
    print(json.dumps([name for name in before if after.get(name) is not before[name]]))
"""


def test_turning_on_changes_exactly_what_is_listed(trial, toil):
    changed = set(json.loads(ended(python(trial, CHANGES, *THEIRS)).stdout))
    applied = [need for part in PARTS if part.patches for need in part.needs]
    listed = {
        str(n) for n in applied if n.kind in ("wraps", "replaces") and str(n).startswith(THEIRS)
    }
    starters = ("subprocess", "Popen", "run", "call", "check_call", "check_output")
    allowed = {f"{n.module}.{name}" for n in applied if n.kind == "spawns" for name in starters}
    allowed.add("cwl_utils.sandboxjs.__js_engine")  # This is what `set_js_engine` sets.
    assert changed - allowed == listed


def defined_by_us():
    names = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                names.add(node.name)
            for member in node.body if isinstance(node, (ast.Module, ast.ClassDef)) else ():
                for target in getattr(member, "targets", [getattr(member, "target", None)]):
                    names.add(getattr(target, "id", None))
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
                names.add(node.attr)
    return names


def defined_by_python():
    """The members of the standard modules that we import, and of their classes."""
    modules = {alias.name for node in nodes(ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes(ast.ImportFrom) if not node.level}
    modules |= {"builtins", "io", "queue", "concurrent.futures"}
    standard = (import_module(m) for m in modules if m.split(".")[0] in sys.stdlib_module_names)
    things = [it for module in standard for it in (module, *vars(module).values())]
    things += [select.poll(), threading.Lock(), ModuleSpec("", None), PARTS[0]]
    return {name for thing in things for name in dir(thing)}


def root(node):
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def members_used():
    """Each name that is looked up in an object, and whether that object is surely a runner's."""
    for function in nodes(ast.FunctionDef):
        arguments = (node for node in ast.walk(function.args) if isinstance(node, ast.arg))
        theirs = {a.arg for a in arguments if getattr(a.annotation, "id", "") in THEIR_TYPES}
        for node in ast.walk(function):
            if isinstance(node, ast.Attribute) and root(node) not in sys.stdlib_module_names:
                yield node.attr, root(node) in theirs
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                yield getattr(node.args[1], "value", "__unknown"), root(node.args[0]) in theirs


def test_every_member_that_we_use_is_listed():
    known = {word for need in NEEDS for word in (*str(need).split("."), *need.words)}
    known |= {name for kind in PLAIN for name in dir(kind)}
    ours, used = defined_by_us() | defined_by_python(), set(members_used())
    assert {("permanentFailCodes", False), ("timelimit", True)} <= used
    unknown = {name for name, is_theirs in used if is_theirs or name not in ours} - known
    unlisted = sorted(name for name in unknown if not name.startswith(("__", "_cwl_cleanup")))
    assert not unlisted, f"add these to runners/needs: {', '.join(unlisted)}"


def test_every_rename_is_noticed_before_a_patch_runs(trial, toil):
    argv = [sys.executable, "-m", "conformance.mutation"]
    outcome = trial.start(argv, {"PYTHONPATH": str(Path(__file__).parents[2])}).wait(280)
    assert [line for line in outcome.stdout.splitlines() if line.startswith("WRONG")] == []
    assert outcome.status == 0, outcome.stderr
    assert "ok     cwltool.job.JobBase._execute: refused" in outcome.stdout
