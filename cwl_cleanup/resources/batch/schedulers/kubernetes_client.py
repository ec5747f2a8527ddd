"""A helper process of the warden or `reap`, which lists or deletes a Toil run's Jobs and pods.

Its arguments are the API server, the namespace, the value of the label `toil_run`, and `list` or
`delete`. The names of the Jobs to delete come on stdin, as JSON.
"""

from __future__ import annotations

import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_CALLS_AT_ONCE = 4


class _Run:
    """The objects of one namespace that carry the run's label.

    The library supplies the credentials and the connections. Its typed calls are left out, because
    loading them takes several times as long as all the rest, at every look at the queue.
    """

    def __init__(self, server: str, namespace: str, run: str) -> None:
        config = importlib.import_module("kubernetes.config")
        try:  # Toil looks in the same order.
            config.load_kube_config()
        except config.ConfigException:
            config.load_incluster_config()
        self._client = importlib.import_module("kubernetes.client").ApiClient()
        if self._client.configuration.host != server:
            # Another cluster would list nothing, and that would look like proof.
            sys.exit(f"run `cwl-cleanup reap` with the context of {server}")
        self._jobs = f"{server.rstrip('/')}/apis/batch/v1/namespaces/{namespace}/jobs"
        self._pods = f"{server.rstrip('/')}/api/v1/namespaces/{namespace}/pods"
        self._selector = f"toil_run%3D{run}"

    def states(self) -> dict[str, str]:
        """By the name of each Job that exists, or that has left a pod."""
        # The Jobs come first. In the other order, a Job could make a pod and be deleted between
        # the two lists, and we would see neither.
        jobs = self._items(self._jobs)
        found = {job["metadata"]["name"]: "waiting" for job in jobs}
        for pod in self._items(self._pods):
            name = pod["metadata"]["labels"].get("job-name", "")
            if pod["spec"].get("nodeName"):
                found[name] = "running"
            found.setdefault(name, "waiting")
        return found

    def delete(self, names: list[str]) -> None:
        """The Jobs go first, or they could replace the pods. Each pod keeps its grace period."""
        # With this policy a Job stays listed until its last pod has gone.
        jobs = [f"{self._jobs}/{name}?propagationPolicy=Foreground" for name in names]
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            list(pool.map(self._delete, jobs))
            # The garbage collector would get to the pods, but it may be far behind.
            wanted, pods = set(names), (pod["metadata"] for pod in self._items(self._pods))
            ours = [pod["name"] for pod in pods if pod["labels"].get("job-name") in wanted]
            list(pool.map(self._delete, (f"{self._pods}/{name}" for name in ours)))

    def _delete(self, url: str) -> None:
        self._call("DELETE", url, accepted=(200, 202, 404))

    def _items(self, url: str) -> list[Any]:
        return list(json.loads(self._call("GET", f"{url}?labelSelector={self._selector}"))["items"])

    def _call(self, method: str, url: str, accepted: tuple[int, ...] = (200,)) -> bytes:
        credentials = self._client.configuration.auth_settings().values()
        headers = {each["key"]: each["value"] for each in credentials if each["value"]}
        response = self._client.rest_client.pool_manager.request(method, url, headers=headers)
        if response.status not in accepted:
            raise OSError(f"{method} {url} gave {response.status} {response.reason}")
        return bytes(response.data)


def main(server: str, namespace: str, run: str, action: str) -> None:
    """Exits with an error unless the API server has answered every call."""
    objects = _Run(server, namespace, run)
    if action == "delete":
        objects.delete(json.load(sys.stdin))
    else:
        print(json.dumps(objects.states()))


if __name__ == "__main__":
    main(*sys.argv[1:])
