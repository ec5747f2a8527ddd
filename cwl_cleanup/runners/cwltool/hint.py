"""In cwltool and Toil: the Cleanup hint. hint.yml is its schema."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable, Mapping
from importlib.resources import files
from types import ModuleType
from typing import Any

from cwltool.errors import WorkflowException
from schema_salad import validate
from schema_salad.avro.schema import RecordSchema
from schema_salad.exceptions import ValidationException
from schema_salad.sourceline import SourceLine

from ...client.run import Run
from ...core import settings
from ...core.errors import CleanupError
from ...core.steps import StepSpec
from ...core.text import printable
from .. import patching

NAMESPACE = "https://cwl-cleanup.invalid/hints#"
CLASS = NAMESPACE + "Cleanup"
_SETTINGS = ("grace", "signal", "linger")
_TEARDOWN_TIMEOUT = 10.0


def patch(process: ModuleType) -> None:
    """Check the hint when a document is loaded, so that a mistake has a file and a line.

    This is done outside a run too, because a service loads a document once for many runs.
    """
    patching.wrap(process.Process, "validate_hints")(_validate_hints)
    patching.wrap(process, "get_schema")(_get_schema)


def _get_schema(original: Callable[[str], Any], version: str) -> Any:
    """The loader checks that a hint's class is an address it knows, and warns if it is not."""
    schema = original(version)
    schema[0].cache.setdefault(CLASS, True)
    return schema


def _validate_hints(
    original: Callable[..., None], process: Any, names: Any, hints: Any, *args: Any, **kwargs: Any
) -> None:
    ours = [i for i, hint in enumerate(hints) if str(hint.get("class")).startswith(NAMESPACE)]
    if not ours:
        original(process, names, hints, *args, **kwargs)
        return
    for index in ours:
        _check(hints[index], SourceLine(hints, index, ValidationException))
    # The rest go on with their line numbers. Ours would be logged as unknown.
    others = copy.deepcopy(hints)
    for index in reversed(ours):
        del others[index]
    original(process, names, others, *args, **kwargs)


@functools.cache
def _schema() -> RecordSchema:
    from schema_salad.avro.schema import Names, make_avsc_object
    from schema_salad.utils import yaml_no_ts

    document = yaml_no_ts().load(files(__package__).joinpath("hint.yml").read_text("utf-8"))
    schema = make_avsc_object(document["$graph"][0], Names())
    assert isinstance(schema, RecordSchema)
    return schema


def _check(hint: Mapping[str, Any], whole: SourceLine) -> None:
    if hint["class"] != CLASS:
        raise whole.makeError(f"there is no hint {hint['class']}; the one hint is {CLASS}")
    types = {field.name: field.type for field in _schema().fields}
    for name, value in hint.items():
        line = SourceLine(hint, name, ValidationException)
        if name == "class":
            continue
        if name not in types:
            import difflib  # Every run would pay for it otherwise.

            close = difflib.get_close_matches(str(name), types, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(types)}"
            raise line.makeError(f"the Cleanup hint has no field {name!r}; {advice}")
        try:
            _parse(name, value)
            if not validate.validate_ex(types[name], value, raise_ex=False, vocab={}):
                raise CleanupError(f"{name} cannot be {value!r}")
        except CleanupError as error:
            raise line.makeError(str(error)) from None


def _argv(value: Any) -> list[str]:
    if not (isinstance(value, list) and value and all(isinstance(word, str) for word in value)):
        raise ValueError
    return list(value)


_KINDS = {
    **{name: settings.KINDS[name] for name in _SETTINGS},
    "spare": settings.NAMES,  # Only its own names: the run's list may have dropped the defaults.
    "teardown": settings.Kind(
        _argv, 'a list of strings, such as [docker, compose, down, -t, "5"]', None
    ),
    "teardown_timeout": settings.DURATION,
}


def _parse(name: str, value: object) -> Any:
    return None if value is None else settings.parse(_KINDS[name], value, name)


def step_spec(job: Any, run: Run, in_container: bool, secrets: Any) -> StepSpec:
    """The run's settings, as the job's hints change them. Raises WorkflowException.

    Field by field, a tool's hint wins over its step's, and that over its workflow's.
    """
    given: dict[str, Any] = {}
    for hint in job.hints:
        if hint.get("class") == CLASS:
            given |= {
                name: _parse(name, hint[name]) for name in _KINDS if hint.get(name) is not None
            }
    spec = StepSpec.tool(run.settings)
    if not given:
        return spec
    spare = [*spec.spare, *(name for name in given.get("spare", ()) if name != "none")]
    chosen = {name: given[name] for name in _SETTINGS if name in given}
    spec = spec._replace(spare=spare, **chosen)
    if "teardown" not in given:
        return spec
    if in_container and not run.settings.host_teardown:
        run.warn(
            f"step {printable(job.name)} runs in a container, so its teardown command will not be "
            "run on the host; allow that with --host-teardown or CWL_CLEANUP_HOST_TEARDOWN=1"
        )
        return spec
    argv = [_argument(job, word, secrets) for word in given["teardown"]]
    timeout = given.get("teardown_timeout", _TEARDOWN_TIMEOUT)
    return spec._replace(teardown={"argv": argv, "timeout": timeout})


def _argument(job: Any, word: str, secrets: Any) -> str:
    where = f"the Cleanup hint of step {job.name}: teardown argument {word!r}"
    try:
        value = job.builder.do_eval(word)
    except Exception as error:  # cwltool and cwl-utils each have their own
        raise WorkflowException(f"{where} cannot be evaluated: {error}") from None
    if secrets and secrets.has_secret(value):
        raise WorkflowException(f"{where} holds a secret, and the registry would store it")
    if isinstance(value, Mapping) and value.get("class") in ("File", "Directory"):
        value = value.get("path")
    return value if isinstance(value, str) else json.dumps(value)
