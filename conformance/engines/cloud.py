"""The beds with an S3 job store. Only their hosts, with no route out, run Toil's aws extra."""

import contextlib
import json
import signal
import uuid

from ..harness.proctable import descendants
from . import host_processes
from .cluster import HEAD, Cluster, Job, PythonEnvironment
from .waiting import wait_for


class Cloud(Cluster):
    python = PythonEnvironment(
        "cloud", ("toil[cwl,aws,kubernetes]", "moto[s3]", "flask", "flask-cors")
    )

    def job_store(self, can_hang: bool = False) -> str:
        return f"aws:us-east-1:store-{uuid.uuid4().hex[:8]}"

    def store_hung(self) -> contextlib.AbstractContextManager[None]:
        return self._stopped(self._daemons("object-store.py"))


class S3(Cloud):
    """Toil's single-machine batch system, whose queue cannot be seen from outside."""

    name = "s3"
    nodes = ()
    slots = 3  # Toil rounds a quarter of a core up to 0.3.

    def flags(self, runner: str) -> list[str]:
        return ["--batchSystem=single_machine", "--maxCores=1"]

    def jobs(self) -> list[Job]:
        return []

    def remove_jobs(self, jobs: list[Job]) -> None:
        """There is no scheduler to hold any."""


class Kubernetes(Cloud):
    """One node, which also runs the control plane."""

    name = "kubernetes"
    programs = (*Cloud.programs, "containerd", "runc", "busybox", "openssl", "micromamba")
    nodes = ("n1",)
    slots = 3
    controller = "kube-apiserver"
    gets_every_job = False  # Toil 9.6 sometimes keeps the last ones in a queue of its own.

    def flags(self, runner: str) -> list[str]:
        return ["--batchSystem=kubernetes"]

    def jobs(self) -> list[Job]:
        """Every pod, and each Job that has none. A pod's `name` is that of its Job."""
        listing = self.run(HEAD, "kubectl", "get", "pods,jobs", "--output=json", root=True)
        items = json.loads(listing.stdout)["items"]
        pods = [
            Job(
                item["metadata"]["name"],
                item["status"]["phase"],
                item["spec"].get("nodeName"),
                item["metadata"].get("labels", {}).get("job-name", ""),
            )
            for item in items
            if item["kind"] == "Pod"
        ]
        names = {item["metadata"]["name"] for item in items if item["kind"] == "Job"}
        bare = sorted(names - {pod.name for pod in pods})
        return [*pods, *(Job(name, "without a pod", None, name) for name in bare)]

    def remove_jobs(self, jobs: list[Job]) -> None:
        delete = ("kubectl", "delete", "--ignore-not-found", "--wait=false", "--grace-period=1")
        names = [f"job/{job.name}" for job in jobs if job.name] + [f"pod/{job.id}" for job in jobs]
        self.run(HEAD, *delete, *names, root=True)

    def kill_node(self, node: str) -> None:
        """The kubelet, the engine and every pod die. The control plane is spared."""
        daemons = [*self._daemons("kubelet"), *self._daemons("containerd")]
        shims = [p for p in self.all_processes(node) if p.name.startswith("containerd-shim")]
        doomed = [*daemons, *shims, *(p for shim in shims for p in descendants(shim.pid))]
        host_processes.send(doomed, signal.SIGSTOP)
        host_processes.send(doomed, signal.SIGKILL)
        wait_for(lambda: not any(map(host_processes.is_alive, doomed)), f"the death of {node}")

    def is_up(self) -> bool:
        return super().is_up() and any(p.name == "kubelet" for p in self.all_processes("n1"))
