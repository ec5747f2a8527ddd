"""Makes a copy of the runners' sources with one thing renamed, as a new release might."""

import ast
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from .cases import Case

# Each package, with those that use it in a run of its runner.
_CHANGED = {
    "toil": ["toil"],
    "cwltool": ["cwltool"],
    "cwl_utils": ["cwl_utils", "cwltool"],
    "schema_salad": ["schema_salad", "cwl_utils", "cwltool"],
}
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def can_rename(case: Case) -> bool:
    """Whether the thing is in one of the runners' own packages."""
    return case.need.module.partition(".")[0] in _CHANGED


def copy_with_rename(case: Case, directory: Path) -> None:
    """The copy is for PYTHONPATH. The files that do not change are links to the installed ones."""
    need = case.need
    word = need.module.rpartition(".")[2] if case.is_module else need.path.rpartition(".")[2]
    mention = re.compile(rf"\b{word}\b")
    skip = shutil.ignore_patterns("test", "tests", "*.so")  # A binary would hide its source.
    for name in _CHANGED[need.module.partition(".")[0]]:
        installed = os.path.dirname(find_spec(name).origin)
        shutil.copytree(installed, directory / name, copy_function=os.symlink, ignore=skip)
    home = directory.joinpath(*need.module.split("."))
    home_file = home / "__init__.py" if home.is_dir() else home.with_suffix(".py")
    for path in directory.rglob("*.py"):
        if mention.search(text := path.read_text("utf-8")):
            tree = ast.parse(text)
            if _rename(case, tree, word, is_home=path == home_file):
                path.unlink()
                path.write_text(ast.unparse(ast.fix_missing_locations(tree)), "utf-8")
    if case.is_module:
        old = home if home.is_dir() else home_file
        old.rename(old.with_stem(f"{word}_moved"))


def _rename(case: Case, tree: ast.Module, word: str, is_home: bool) -> bool:
    """Returns whether the tree has changed."""
    need, new, before = case.need, f"{word}_moved", ast.dump(tree)
    last = need.module.rpartition(".")[2]
    if case.is_module:
        _rename_module(tree, need.module, new)
    elif need.kind == "uses":
        if is_home:
            _move_body(tree, need.path)
    elif need.kind == "calls":
        _rename_parameter(tree, word, need.words[-1])
    elif "." in need.path:
        _rename_member(tree, word, new)
    elif is_home:
        _rename_global(tree, word, new)
    else:
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[-1] == last:
                _import_as_before(node, word, new)
            elif isinstance(node, ast.Attribute) and (_last(node.value), node.attr) == (last, word):
                node.attr = new
    return ast.dump(tree) != before


def _last(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _import_as_before(node: ast.ImportFrom, word: str, new: str) -> None:
    for alias in node.names:
        if alias.name == word:
            alias.name, alias.asname = new, alias.asname or word


def _rename_module(tree: ast.Module, module: str, new: str) -> None:
    package, _, word = module.rpartition(".")
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            if node.module == module or (node.level and node.module == word):
                node.module = node.module.removesuffix(word) + new
            elif node.module == package or (node.level and not node.module):
                _import_as_before(node, word, new)
        elif isinstance(node, ast.alias) and node.name == module:
            node.name = f"{package}.{new}"
        elif isinstance(node, ast.Attribute) and node.attr == word and ast.unparse(node) == module:
            node.attr = new


def _rename_global(tree: ast.Module, word: str, new: str) -> None:
    for node in tree.body:
        if isinstance(node, _DEFINITIONS) and node.name == word:
            node.name = new
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == word:
            node.id = new
        elif isinstance(node, ast.alias) and (node.asname or node.name) == word:
            node.asname = new


def _rename_member(tree: ast.Module, word: str, new: str) -> None:
    """Every attribute of that name changes, so a common one such as `name` breaks the runner."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == word:
            node.attr = new
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, _DEFINITIONS) and member.name == word:
                member.name = new
            for target in getattr(member, "targets", [getattr(member, "target", None)]):
                if isinstance(target, ast.Name) and target.id == word:
                    target.id = new


def _rename_parameter(tree: ast.Module, function: str, word: str) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            for inner in ast.walk(node):
                if isinstance(inner, ast.arg) and inner.arg == word:
                    inner.arg += "_moved"
                elif isinstance(inner, ast.Name) and inner.id == word:
                    inner.id += "_moved"
        elif isinstance(node, ast.Call) and _last(node.func) == function:
            for keyword in node.keywords:
                if keyword.arg == word:
                    keyword.arg += "_moved"


def _move_body(tree: ast.Module, path: str) -> None:
    """The function keeps its name and parameters, and calls a new one that does its work."""
    owner, node = tree, tree
    for name in path.split("."):
        owner, node = node, [n for n in node.body if getattr(n, "name", None) == name][-1]
    body = ast.parse(ast.unparse(node)).body[0]
    body.name, body.decorator_list = f"{node.name}_moved", []
    owner.body.insert(owner.body.index(node), body)
    signature = node.args
    words = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
    words += [f"*{signature.vararg.arg}"] if signature.vararg else []
    words += [f"{argument.arg}={argument.arg}" for argument in signature.kwonlyargs]
    words += [f"**{signature.kwarg.arg}"] if signature.kwarg else []
    callee = body.name if owner is tree else f"{owner.name}.{body.name}"
    node.body = ast.parse(f"return {callee}({', '.join(words)})").body
