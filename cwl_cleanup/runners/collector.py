"""In a process that is nothing but a runner or a Toil worker: a quicker exit."""

import gc
from types import ModuleType


def skip_imports(module: ModuleType) -> None:
    """Call this right after the runner's main module is imported, before it has done any work.

    All that exists then is modules, classes and their tables. Python would otherwise search them
    for garbage several times as it exits, which takes longer than all of our own start-up.
    """
    gc.freeze()
