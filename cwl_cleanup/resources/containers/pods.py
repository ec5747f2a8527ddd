"""The pods that a tool made for its containers, in whichever process ends its step."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.loop import Deadline
from .engine import ContainerEngine
from .inspection import created


async def remove_emptied(
    engine: ContainerEngine, ids: Iterable[str], since: float, deadline: Deadline
) -> list[str]:
    """Remove those that were made since then and hold only their own infra container.

    Returns those of them that stay.
    """
    emptied, infra = [], list[str]()
    for pod in [pod for name in ids for pod in await engine.inspect("pod", [name], deadline)]:
        members = {member["Id"] for member in pod.get("Containers") or ()}
        if created(pod) >= since and members <= {pod.get("InfraContainerID")}:
            emptied.append(pod["Id"])
            infra += members
    if not emptied:
        return []
    if infra:
        await engine.kill(infra, deadline)  # The removal would wait out its stop timeout.
    await engine.call(["pod", "rm", "--force", *emptied], deadline)
    listed = await engine.ask(["pod", "ps", "--quiet", "--no-trunc"], deadline)
    return sorted(set(emptied) & set(listed))
