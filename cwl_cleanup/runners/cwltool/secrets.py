"""In cwltool: the files that it writes a step's secrets into."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...client.run import Run
from ...resources.files.secret_files import SecretFileRecord, existing
from ...system.deletion import Proof
from ...system.file_trees import Trees
from .execution import Execution
from .outputs import paths_in

if TYPE_CHECKING:
    from cwltool.context import RuntimeContext


def register(original: Callable[..., None], job: Any, runtime: RuntimeContext) -> None:
    """Wraps `_setup`, after which the files are written."""
    original(job, runtime)
    execution, secrets = Execution.current(), runtime.secret_store
    if execution and secrets and secrets.secrets and job.generatemapper:
        inside = job.builder.outdir + "/"
        paths = [
            os.path.join(job.outdir, file.target.removeprefix(inside))
            for _, file in job.generatemapper.items()
            if file.type.startswith("Create") and secrets.has_secret(file.resolved)
        ]
        if paths:
            record = SecretFileRecord(kind="secret-file", paths=paths, within=job.outdir)
            job._cwl_cleanup_secrets = record, execution.run.register(record)
            execution.run.check()


def remove(run: Run, job: Any, outputs: Any) -> None:
    """Once the step's outputs are collected: remove those of the files that are no output.

    cwltool means to, but outside a container it has forgotten by now which files they are.
    """
    if registered := getattr(job, "_cwl_cleanup_secrets", None):
        record, registration = registered
        results = {os.path.realpath(path) for path in paths_in(outputs)}
        results |= Trees().link_targets(list(results))
        unwanted = (path for path in existing(record) if not _is_within(path, results))
        left = [path for path in unwanted if not run.delete(path, Proof.OWN_FILE)]
        # If one stays, so does its record. The warden then tries again, and reports a failure.
        if not left:
            registration.release()


def _is_within(path: str, results: set[str]) -> bool:
    real = os.path.realpath(path) + os.sep
    return any(real.startswith(result + os.sep) for result in results)
