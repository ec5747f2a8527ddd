"""What a step's record holds beside its processes. Whichever process ends the step uses this."""

from __future__ import annotations

from ..core.states import Resource


class StepResource(Resource):
    """A resource that may come across things that it must leave, and has them named."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(kind, name)
        self.spared: dict[str, str] = {}
        """The reason for leaving each, by the name that the report gives it."""
