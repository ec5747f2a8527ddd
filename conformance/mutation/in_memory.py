"""The quick tier: rename a thing in a fork that has the runners loaded, and turn the plugin on."""

import contextlib
import functools
import gc
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import CodeType

import cwl_cleanup
from cwl_cleanup.runners import protection
from cwl_cleanup.runners.needs import PARTS, checks

from .cases import Case

REFUSED, SKIPPED, ABSENT = "refused", "skipped", "not installed"


def judge_all(cases: Iterable[Case]) -> Iterator[tuple[Case, str, bool]]:
    """Each case, what the plugin made of it, and whether that is right."""
    for part in PARTS:
        ours = (f"cwl_cleanup.runners.{patch}" for patch, _ in part.patches)
        for name in (*(need.module for need in part.needs), *ours):
            with contextlib.suppress(ImportError):
                import_module(name)
    gc.freeze()  # Or each fork's collector would touch, and so copy, the whole heap.
    for case in cases:
        if checks.problem_with(case.part):
            yield case, ABSENT, not (case.part.promises and case.part.when)
        else:
            outcome = _in_fork(case)
            yield case, outcome, outcome == _expected(case)


def _expected(case: Case) -> str:
    return REFUSED if case.part.promises and case.part.when else SKIPPED


def _in_fork(case: Case) -> str:
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _rename(case)
            outcome = _turn_on(case)
        except BaseException:
            outcome = traceback.format_exc()
        os.write(writer, outcome.encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as answer:
        outcome = answer.read()
    os.waitpid(pid, 0)
    return outcome


def _turn_on(case: Case) -> str:
    try:
        protection.install()
    except cwl_cleanup.CleanupError as error:
        # That last reason would mean that a patch crashed, after the list had let it through.
        return str(error) if "could not be patched" in str(error) else REFUSED
    if case.part.when is None:
        return SKIPPED if checks.problem_with(case.part) else "unnoticed"
    lines = [line for line in protection.skipped if "could not be patched" not in line]
    return SKIPPED if any(line.startswith(case.part.purpose) for line in lines) else "unnoticed"


def _rename(case: Case) -> None:
    need = case.need
    if case.is_module:
        sys.modules[need.module] = None
        package, _, name = need.module.rpartition(".")
        vars(sys.modules[package]).pop(name, None)
        if need in case.part.needs and need.kind == "exists":  # It is looked for on disk.
            sys.modules[package.partition(".")[0]].__path__ = []
        return
    *owners, name = need.path.split(".")
    owner = functools.reduce(getattr, owners, sys.modules[need.module])
    if need.kind != "reads":
        _rename_in(getattr(owner, name), need.words[-1])
        return
    for holder in getattr(owner, "__mro__", [owner, None])[:-1]:
        if name in vars(holder):
            setattr(holder, f"{name}_moved", vars(holder)[name])
            delattr(holder, name)
        getattr(holder, "__annotations__", {}).pop(name, None)
        if isinstance(holder, type) and inspect.isfunction(vars(holder).get("__init__")):
            _rename_in(holder.__init__, name)


def _rename_in(function: object, word: str) -> None:
    def renamed(value: object) -> object:
        if isinstance(value, CodeType):
            fields = ("co_names", "co_varnames", "co_cellvars", "co_consts")
            return value.replace(**{f: tuple(map(renamed, getattr(value, f))) for f in fields})
        return f"{word}_moved" if isinstance(value, str) and value == word else value

    function = inspect.unwrap(getattr(function, "__func__", function))
    function.__code__ = renamed(function.__code__)
