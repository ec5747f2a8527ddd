"""In cwltool: `cwltool.main.run` puts its own TERM handler in place of ours."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType, ModuleType

from ...client import signal_handling
from .. import patching


def patch(main: ModuleType) -> None:
    """Have that handler call ours."""

    @patching.wrap(main, "_signal_handler")
    def on_term(original: Callable[..., None], number: int, frame: FrameType | None) -> None:
        handling = signal_handling.active
        (handling.on_signal if handling else original)(number, frame)
