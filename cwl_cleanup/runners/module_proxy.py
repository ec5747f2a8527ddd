"""In the runner: changes what one of its modules finds in a standard module, and nobody else."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any


class ModuleProxy:
    """Stands for the module, and passes each attribute that is read through `choose`.

    Nothing is copied, so a later change to the real module, such as a test's mock, shows through.
    A change that is made through the proxy goes to the real module.
    """

    __slots__ = ("_choose", "_module")

    def __init__(self, module: ModuleType, choose: Callable[[str, Any], Any]) -> None:
        """`choose` gets the name and the module's own value, and returns the one to use."""
        object.__setattr__(self, "_module", module)
        object.__setattr__(self, "_choose", choose)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """`mock.patch` takes from here the value that it will put back."""
        return dict(vars(self._module))

    def __getattr__(self, name: str) -> Any:
        return self._choose(name, getattr(self._module, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._module, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)
