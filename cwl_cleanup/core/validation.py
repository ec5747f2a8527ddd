"""Checks on JSON that comes from a file or from another process.

A shape is a type, `None`, a tuple of alternatives, a one-item list (a list of that shape), a dict
(an object with at least those fields), or a predicate.
"""

import json
from typing import Any

Json = dict[str, Any]


class Malformed(ValueError):
    """The data is not what its format promises, and must not be acted on."""


def parse(data: bytes, shape: object) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"not whole JSON ({error})") from None
    if not isinstance(value, dict):
        raise Malformed("not a JSON object")
    check(value, shape)
    return value


def parse_versioned(data: bytes, shape: object, version: int) -> Json:
    value = parse(data, {"version": int})
    if value["version"] != version:
        raise Malformed(f"format version {value['version']}; this release reads version {version}")
    check(value, shape)
    return value


def conforms(value: object, shape: object) -> bool:
    if shape is float:
        return type(value) in (int, float) and -1e15 < value < 1e15  # type: ignore[operator]
    if isinstance(shape, type):
        return type(value) is shape
    if shape is None:
        return value is None
    if isinstance(shape, tuple):
        return any(conforms(value, alternative) for alternative in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(conforms(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            field in value and conforms(value[field], inner) for field, inner in shape.items()
        )
    return callable(shape) and bool(shape(value))


def check(value: object, shape: object, where: str = "") -> None:
    """Raises Malformed, with the field that is at fault."""
    if conforms(value, shape):
        return
    if isinstance(shape, dict) and isinstance(value, dict):
        for field, inner in shape.items():
            if field not in value:
                raise Malformed(f"field {where}{field} is missing")
            check(value[field], inner, f"{where}{field}.")
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            check(item, shape[0], where)
    raise Malformed(f"field {where.rstrip('.')} has the wrong type")
