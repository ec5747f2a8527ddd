"""For a `WarmServer`: a Toil leader whose workers are forked too."""

import contextlib
from importlib import import_module
from typing import NoReturn

import cwltool.main
import toil.batchSystems.singleMachine
import toil.cwl.cwltoil
import toil.worker
from toil.batchSystems.registry import get_batch_system, get_batch_systems

from ...harness import reaper
from . import cwltool_server, process
from .spare_workers import SpareWorkers

_SPARES = 5
_LOADED_LATE = ("leader", "fileStores.cachingFileStore", "fileStores.nonCachingFileStore")


def load() -> None:
    cwltool_server.load()
    process.import_all("cwl_cleanup.runners.toil")
    for name in get_batch_systems():  # The leader imports them all for their options.
        with contextlib.suppress(ImportError):
            get_batch_system(name)
    for name in _LOADED_LATE:
        import_module(f"toil.{name}")
    # Toil has no callback to pass here, and would throw the loaded schema away.
    cwltool.main.setup_schema = lambda args, custom_schema_callback: None


def become(request: reaper.Request) -> NoReturn:
    spares = SpareWorkers(_SPARES, toil.worker.main)
    toil.batchSystems.singleMachine.subprocess = spares.as_subprocess_module()
    # The plugin wraps `main` when it is turned on, so the name is looked up after that.
    process.run_as(request["argv"], request["env"], lambda: toil.cwl.cwltoil.main())
