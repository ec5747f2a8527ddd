"""Which scope the running code belongs to."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .scope import Scope

entered: ContextVar[Scope | None] = ContextVar("cwl_cleanup scope", default=None)
process_wide: Scope | None = None
open_scopes: set[Scope] = set()


def current() -> Scope | None:
    scope = entered.get() or process_wide
    return scope if scope and scope._pid == os.getpid() else None
