"""For a `WarmServer`: cwltool, the asyncio service, and `reap`, `cancel` and `prune`.

Any other command is executed, so that it too gets a subreaper without a new interpreter.
"""

import sys
from importlib import import_module
from typing import NoReturn

import cwltool.main

import cwl_cleanup.cli

from ... import warm
from ...harness import reaper
from . import process, service

_PRODUCT = ("client", "core", "resources", "runners.cwltool", "runners.node")
_ALSO = ("api", "activation", "startup", "runners.spawning")
_COMMANDS = ("reap", "cancel", "prune")


def load() -> None:
    warm.load()
    for package in _PRODUCT:
        process.import_all(f"cwl_cleanup.{package}")
    for module in (*_ALSO, *(f"cli.{command}" for command in _COMMANDS)):
        import_module(f"cwl_cleanup.{module}")


def become(request: reaper.Request) -> NoReturn:
    argv = request["argv"]
    programs = {"cwltool": _cwltool, "asyncio-service": service.main}
    if argv[0] == "cwl-cleanup" and argv[1] in _COMMANDS:
        process.run_as(argv, request["env"], cwl_cleanup.cli.main)
    if argv[0] in programs:
        process.run_as(argv, request["env"], programs[argv[0]])
    reaper.execute(request)


def _cwltool() -> int:
    # Without a callback, cwltool would throw the loaded schema away.
    return cwltool.main.run(sys.argv[1:], custom_schema_callback=lambda: None)
