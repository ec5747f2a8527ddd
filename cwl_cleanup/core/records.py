"""The shapes of what the registry stores. No command line or environment value is among them."""

import time
from typing import Any

from .report import CAUSE, FINDINGS
from .settings import Settings
from .validation import Json, conforms

VERSION = 1


def _identity(value: Any) -> bool:
    return conforms(value, [int]) and len(value) == 2 and 0 < value[0] < 2**31


def _argv(value: Any) -> bool:
    return conforms(value, [str]) and len(value) > 0


IDENTITY = _identity
"""A pid and its start time. They name one process within one boot and pid namespace."""

PLACE = {"host": str, "boot": str, "namespace": str}

RUN = {
    **PLACE,
    "id": str,
    "name": str,
    "started": float,
    "owner": IDENTITY,
    "warden": IDENTITY,
    "grace": float,
    "is_whole_process": bool,
    "job_store": (str, None),
    "leader": (str, None),
    "report": (str, None),
    "cause": ({**CAUSE, "at": float}, None),
    "settled": (float, None),
}

CONTAINER = {
    "engine": _argv,
    "site": str,
    "name": (str, None),
    "label": str,
    "keep": bool,
    "wrapped": bool,
}
ADOPTED = {
    "engine": _argv,
    "site": str,
    "containers": [str],
    "networks": [str],
    "unjudged": ({"since": float, "until": float}, None),
}

STEP = {
    "id": int,
    "name": str,
    "program": str,
    "role": str,
    "started": float,
    "directory": (str, None),
    "grace": float,
    "signal": (str, None),
    "linger": float,
    "spare": [str],
    "launcher": (str, None),
    "processes": [IDENTITY],
    "container": (CONTAINER, None),
    "adopted": [ADOPTED],
    "teardown": ({"argv": _argv, "timeout": float}, None),
}

KEEPER = {"keeper": IDENTITY, "step": (STEP, None), "findings": (FINDINGS, None)}

RESOURCE_KINDS = {
    "batch-job": {"scheduler": str, "site": str, "id": (str, None), "receipt": (str, None)},
    "worker": {"name": str, "process": IDENTITY},
    "secret-file": {"paths": [str], "within": str},
    "directory": {
        "prefix": str,
        "exact": bool,
        "only_empty": bool,
        "move_kept_to": (str, None),
    },
    "epilogue": {"argv": _argv},
}


def _resource(value: Any) -> bool:
    return (
        conforms(value, {"kind": str})
        and value["kind"] in RESOURCE_KINDS
        and conforms(value, RESOURCE_KINDS[value["kind"]])
    )


RESOURCE = {"resource": _resource}
SEEN = {"steps": [{"id": int, "processes": [IDENTITY]}]}
CANCEL_REQUEST = {"grace": (float, None)}


def allowance(step: Json, grace: float | None = None) -> float:
    """The time that a step is entitled to: its grace period, and its teardown command's limit."""
    teardown = step["teardown"]["timeout"] if step["teardown"] else 0
    return float((step["grace"] if grace is None else grace) + teardown)


def new_step(number: int, name: str, program: str, role: str, settings: Settings) -> Json:
    return {
        "id": number,
        "name": name,
        "program": program,
        "role": role,
        "started": time.time(),
        "directory": None,
        "grace": settings.grace,
        "signal": settings.signal,
        "linger": settings.linger,
        "spare": list(settings.spare),
        "launcher": None,
        "processes": [],
        "container": None,
        "adopted": [],
        "teardown": None,
    }
