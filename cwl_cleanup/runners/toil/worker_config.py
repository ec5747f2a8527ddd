"""In the leader: puts the plugin and its settings on a worker's command line, as a context."""

from __future__ import annotations

import base64
import json
import pickle

from .records import VERSION, WorkerConfig

# Evaluated where the package may be missing, so it can rely on the standard library alone.
_LOAD = """(
    __import__("importlib").import_module("cwl_cleanup.runners.toil.worker").Worker(text)
    if __import__("importlib.util").util.find_spec("cwl_cleanup")
    else __import__("sys").exit(
        "cwl-cleanup: the leader runs with cwl-cleanup, but %s on %s lacks it. Install it there, "
        "or in the workers' image" % (__import__("sys").executable, __import__("platform").node())
    )
)"""


class _Loader:
    """Unpickling it makes a `Worker`, or exits with advice if the package is missing there."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __reduce__(self) -> tuple[object, ...]:
        return eval, (_LOAD, {"text": self._text})


def attach(command: str, config: WorkerConfig) -> str:
    """The command with our context last: as the innermost, it ends before Toil's own clean-up."""
    context = pickle.dumps(_Loader(json.dumps({"version": VERSION, **config})))
    return f"{command} --context {base64.b64encode(context).decode()}"
