"""In a process that is nothing but a runner or a Toil worker: a quicker start and exit."""

import gc
from types import ModuleType

_USUAL = gc.get_threshold()
# This is more objects than a runner's modules hold.
_WHILE_IMPORTING = 500_000


def expect_imports() -> None:
    """Call this just before the runner is imported, which makes many objects and little garbage.

    The collector stays on, because the import may never come, or may get past our hook.
    """
    gc.set_threshold(_WHILE_IMPORTING)


def skip_imports(module: ModuleType) -> None:
    """Call this right after the runner's main module is imported, before it has done any work.

    All that exists then is modules, classes and their tables. Python would otherwise search them
    for garbage several times as it exits, which takes longer than all of our own start-up.
    """
    gc.freeze()
    gc.set_threshold(*_USUAL)
