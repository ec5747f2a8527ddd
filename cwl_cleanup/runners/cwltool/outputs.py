"""In cwltool: which files a step's outputs may be, for its keeper."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cwltool.utils import visit_class
from schema_salad.ref_resolver import uri_file_path

from ...core.messages import Outputs

_ANYTHING = "*"
_EXPRESSIONS = re.compile(r"\$[({].*[)}]\s*", re.DOTALL)


def describe(job: Any) -> Outputs:
    """In doubt, a pattern matches too much."""
    ports = getattr(job.collect_outputs, "args", None)
    streams = (path for path in (job.stdout, job.stderr) if path)
    staged = job.generatemapper.items() if job.inplace_update and job.generatemapper else ()
    return {
        "in_place": [file.resolved for _, file in staged if file.type.startswith("Writable")],
        "streams": [os.path.join(job.base_path_logs, path) for path in streams],
        "patterns": sorted(set(_patterns(ports[0]))) if ports else [_ANYTHING],
        "manifest": "cwl.output.json",
    }


def paths_in(outputs: Any) -> Iterator[str]:
    """The local files and directories in an output object."""
    things: list[Any] = []
    visit_class(outputs, ("File", "Directory"), things.append)
    locations = (thing.get("location", "") for thing in things)
    yield from (uri_file_path(uri) for uri in locations if uri.startswith("file:"))


def _patterns(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for inner in schema:
            yield from _patterns(inner)
    elif isinstance(schema, Mapping):
        binding = schema.get("outputBinding") or {}
        globs = binding.get("glob") or []
        yield from map(_widened, [globs] if isinstance(globs, str) else globs)
        if schema.get("secondaryFiles") or (binding.get("outputEval") and not globs):
            yield _ANYTHING
        yield from _patterns([schema.get(field) for field in ("type", "fields", "items")])


def _widened(glob: str) -> str:
    """Evaluating its expressions would cost every step time, for a case that few steps meet."""
    pattern = os.path.normpath(_EXPRESSIONS.sub(_ANYTHING, glob))
    # `$(runtime.outdir)/name` and an absolute path both start outside the step's directory.
    return _ANYTHING if pattern == "." or pattern.startswith("/") else pattern.replace("*/", "*")
