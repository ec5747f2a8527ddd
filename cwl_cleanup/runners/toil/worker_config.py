"""How the plugin and its settings reach a worker: as a context on the worker's command line."""

from __future__ import annotations

import base64
import json
import pickle

from ...core.validation import Json

VERSION = 1

# Evaluated where the package may be missing, so it can rely on the standard library alone.
_LOAD = """(
    __import__("importlib").import_module("cwl_cleanup.runners.toil.worker").Worker(ticket)
    if __import__("importlib.util").util.find_spec("cwl_cleanup")
    else __import__("sys").exit(
        "cwl-cleanup: the leader runs with cwl-cleanup, but %s on %s lacks it. Install it there, "
        "or in the workers' image" % (__import__("sys").executable, __import__("platform").node())
    )
)"""


class _Loader:
    def __init__(self, ticket: str) -> None:
        self._ticket = ticket

    def __reduce__(self) -> tuple[object, ...]:
        return eval, (_LOAD, {"ticket": self._ticket})


def attach(command: str, ticket: Json) -> str:
    """Last, so that it is the innermost context, and we finish before Toil's own clean-up."""
    context = pickle.dumps(_Loader(json.dumps({"version": VERSION, **ticket})))
    return f"{command} --context {base64.b64encode(context).decode()}"
