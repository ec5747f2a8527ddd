"""`cwltool.main.run` puts its own TERM handler in place of ours."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType, ModuleType

from ...client import guard
from .. import patching as seams


def patch(main: ModuleType) -> None:
    @seams.wrap(main, "_signal_handler")
    def on_term(original: Callable[..., None], number: int, frame: FrameType | None) -> None:
        (guard.active.on_signal if guard.active else original)(number, frame)
