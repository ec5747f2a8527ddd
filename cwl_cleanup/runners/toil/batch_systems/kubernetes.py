"""In the leader: Toil's Kubernetes batch system, whose thread creates a Job for each worker."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from ....client.run import Run
from ....core import limits
from ....core.errors import Cancelled
from ....resources.batch import records as batch_records
from ... import patching
from ..job import Job
from .interface import JobOf, QueueAdapter

_USUAL_POD_GRACE = 30


class KubernetesAdapter(QueueAdapter):
    """Registers each Job before it is created, and has the end of a pod reach its worker."""

    def __init__(self, run: Run, batch: Any, job_of: JobOf) -> None:
        super().__init__(run, batch, job_of)
        server = batch._api("batch").api_client.configuration.host
        self._address = [sys.executable, server, batch.namespace, batch.run_id]
        self._pod_grace = max(
            _USUAL_POD_GRACE, math.ceil(run.settings.grace + limits.POD_GETS_BEYOND_GRACE)
        )
        self.longest_grace = self._pod_grace - limits.POD_GETS_BEYOND_GRACE / 2
        self._specified: dict[int, Job] = {}
        """By the `id` of a pod's specification, which Toil holds until it has launched the pod."""
        patching.wrap(batch, "_create_pod_spec")(self._specify)
        patching.wrap(batch, "_launch_job")(self._launch)

    def _specify(self, original: Callable[..., Any], command: str, *args: Any, **kw: Any) -> Any:
        job = self._job_of(command)
        if job is None:
            return original(command, *args, **kw)
        # Toil's executor is PID 1 and passes no signal on, so the hook that precedes the kubelet's
        # TERM sends one to the worker. Its pid cannot be reused: the container ends with it.
        pid_file = f"/dev/shm/cwl-cleanup.{self._run.info['id']}.{job.issue_number}"
        spec = original(f"echo $$ >{pid_file}; exec {command}", *args, **kw)
        notify = f"until [ -s {pid_file} ]; do sleep 0.2; done; kill -TERM $(cat {pid_file})"
        client = importlib.import_module("kubernetes.client")
        action = client.V1ExecAction(command=["/bin/sh", "-c", notify])
        hook = client.V1LifecycleHandler(_exec=action)
        container = spec.containers[0]
        container.lifecycle = container.lifecycle or client.V1Lifecycle(pre_stop=hook)
        if spec.termination_grace_period_seconds is None:
            spec.termination_grace_period_seconds = self._pod_grace
        self._specified[id(spec)] = job
        return spec

    def _launch(
        self, original: Callable[..., bool], name: str, description: Any, spec: Any
    ) -> bool:
        job = self._specified.get(id(spec))
        with self._launching:
            if self._stopped.is_set():
                return False  # To Toil this means that the job has to wait for room.
            if job and job not in self._registered:
                record = batch_records.new_record("kubernetes", name)
                record.update({"label": name, "submitted": time.time(), "address": self._address})
                with contextlib.suppress(Cancelled):  # It would end Toil's launching thread.
                    self._register_job(job, record)
                if self._run.cancellation.cause or self._run.report:
                    return False
            self._in_flight = job
            try:
                was_launched = original(name, description, spec)
            finally:
                self._in_flight = None
            if was_launched:
                self._specified.pop(id(spec), None)
            return was_launched
