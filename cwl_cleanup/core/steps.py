"""What a step is to be, and how much time it gets. The runner describes it; others end it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .messages import Outputs
from .records import ContainerRecord, Role, StepRecord, TeardownCommand
from .settings import Settings


class StepSpec(NamedTuple):
    """How a process is to be run and ended. `role` is only a label, for `ps`."""

    role: Role
    grace: float
    signal: str | None
    """The notify signal. With None the step is left to finish within its grace period."""
    linger: float
    spare: Sequence[str]
    name: str | None = None
    """By default, the program's name."""
    has_fixed_grace: bool = False
    """Neither `cancel --grace` nor a second signal changes its grace period."""
    is_internal: bool = False
    """It only serves the runner, so it is not sampled, and no message says that we wait for it."""
    shares_terminal: bool = False
    """At a terminal it runs in the runner's process group, as it would without us."""
    directory: str | None = None
    own_directories: Sequence[str] = ()
    launcher: str | None = None
    """The process name of its MPI launcher."""
    container: ContainerRecord | None = None
    teardown: TeardownCommand | None = None
    outputs: Outputs | None = None
    tool_env: dict[str, str] | None = None
    """The tool's environment, if the command is a script that sets it."""
    locks: Sequence[int] = ()
    """Descriptors that must stay open until its processes are gone, even if the runner dies."""
    while_starting: Callable[[], object] | None = None
    """Work for the caller's thread, which would otherwise only wait for the keeper's answer."""

    @classmethod
    def tool(cls, settings: Settings) -> StepSpec:
        """For the user's own command."""
        return cls("tool", settings.grace, settings.signal, settings.linger, settings.spare)

    @classmethod
    def helper(cls, settings: Settings, role: Role = "helper") -> StepSpec:
        """For a command of the runner's. The user's choice of signal is for their tools alone."""
        return cls.tool(settings)._replace(role=role, signal="SIGTERM")

    @classmethod
    def internal(cls, settings: Settings, role: Role, name: str) -> StepSpec:
        """For a process with nothing to save, such as node. It is killed without a wait."""
        helper = cls.helper(settings, role)
        return helper._replace(name=name, grace=0, has_fixed_grace=True, is_internal=True)

    def to_record(self, number: int, program: str, mark: int | None = None) -> StepRecord:
        """The record of a step that is about to start."""
        return {
            "id": number,
            "name": self.name or program,
            "program": program,
            "role": self.role,
            "started": time.time(),
            "directory": self.directory,
            "own_directories": list(self.own_directories),
            "grace": self.grace,
            "has_fixed_grace": self.has_fixed_grace,
            "signal": self.signal,
            "linger": self.linger,
            "spare": list(self.spare),
            "launcher": self.launcher,
            "mark": mark,
            "processes": [],
            "container": self.container,
            "adopted": [],
            "teardown": self.teardown,
        }


def is_within(path: str, directories: Sequence[str]) -> bool:
    """Whether it is one of them or lies below one. It goes by the text, and never blocks."""
    return any((os.path.normpath(path) + os.sep).startswith(d + os.sep) for d in directories)


def grace_of(step: StepRecord, requested: float | None) -> float:
    """The step's grace period in a cancel that may have asked for another."""
    return step["grace"] if requested is None or step.get("has_fixed_grace") else requested


def allowance(step: StepRecord, requested: float | None = None) -> float:
    """The time that a step is entitled to: its grace period, and its teardown command's limit."""
    return grace_of(step, requested) + (step["teardown"]["timeout"] if step["teardown"] else 0)
