"""Checks JSON from the disk or a job store against its `TypedDict`, in whichever process reads it.

A later release may add fields and values without changing a format's version. So unknown fields
are ignored, and a `Literal` accepts any value of its type.
"""

import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, is_typeddict

T = TypeVar("T")

_Check = Callable[[Any], str | None]
"""Returns None for a good value, and otherwise the path to the fault and what it is."""

_WRONG = " has the wrong type"


class Malformed(ValueError):
    """The data is not what its format promises, and must not be acted on."""


def parse(data: bytes, record_type: type[T], version: int) -> T:
    """The record in this JSON text, if it has that format version. Raises Malformed."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"not whole JSON ({error})") from None
    if not isinstance(value, dict) or type(value.get("version")) is not int:
        raise Malformed("not a JSON object with a version")
    if value["version"] != version:
        raise Malformed(f"format version {value['version']}; this release reads version {version}")
    return validate(value, record_type)


def validate(value: object, record_type: type[T]) -> T:
    """The same value, if it fits the type. Otherwise raises Malformed, which names the field."""
    if fault := _check_for(cast(Any, record_type))(value):
        raise Malformed(f"field {fault.lstrip('. ')}")
    return cast(T, value)


@functools.cache
def _check_for(annotation: Any) -> _Check:
    """Reading annotations is slow, and `ps` may check thousands of records, so it is done once."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_typeddict(annotation):
        return _check_fields(annotation)
    if origin is Literal:
        return lambda value: None if type(value) is type(arguments[0]) else _WRONG
    if origin is Annotated:
        check, is_allowed = _check_for(arguments[0]), arguments[1]
        return lambda value: check(value) or (None if is_allowed(value) else _WRONG)
    if origin in (Union, types.UnionType):
        checks = [_check_for(argument) for argument in arguments]
        return lambda value: checks[0](value) if all(check(value) for check in checks) else None
    if origin is dict:
        check = _check_for(list[arguments[1]])  # type: ignore[valid-type]
        return lambda value: check(list(value.values())) if type(value) is dict else _WRONG
    if origin is not None:  # JSON has only one kind of sequence.
        check = _check_for(arguments[0])
        return lambda value: (
            next(filter(None, map(check, value)), None) if type(value) is list else _WRONG
        )
    if annotation is float:  # The bounds refuse NaN and infinity, which no deadline survives.
        return lambda value: None if type(value) in (int, float) and abs(value) < 1e15 else _WRONG
    return lambda value: None if type(value) is annotation else _WRONG


def _plain_types(annotation: Any) -> set[type]:
    """Any value of these fits. Most fields have one, which saves `log` a call for each."""
    is_union = get_origin(annotation) in (Union, types.UnionType)
    return {str, int, bool, type(None)}.intersection(
        get_args(annotation) if is_union else [annotation]
    )


def _check_fields(record_type: Any) -> _Check:
    fields = typing.get_type_hints(record_type, include_extras=True)
    checks = [(name, _plain_types(kind), _check_for(kind)) for name, kind in fields.items()]

    def check_fields(value: Any) -> str | None:
        if type(value) is not dict:
            return _WRONG
        for name, plain_types, check in checks:
            if name in value:
                if type(value[name]) not in plain_types and (fault := check(value[name])):
                    return f".{name}{fault}"
            elif name in record_type.__required_keys__:
                return f".{name} is missing"
        return None

    return check_fields
