"""Loads a compiled cwltool from the sources that come with it. Runs in the runner's process.

conda-forge's cwltool is compiled with mypyc. Compiled code calls its functions directly, so it
would bypass a patch. Its modules also link to each other, so the whole package must be loaded from
source, not only the modules that we patch. We patch nothing in schema-salad, which stays compiled.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_PACKAGES = ("cwltool", "cwl_utils")
# A Toil worker imports these before it loads us. They hold only exceptions, and need no patch.
_HARMLESS = ("cwltool.errors", "cwl_utils.errors")


def find_source(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """A spec that loads this compiled module from its .py file, for a meta-path finder to return.

    None if the module is pure Python, does not exist or has no source: the usual import goes on.
    Any thread may call it. It reads only directory listings, and does not raise.
    """
    found = PathFinder.find_spec(name, path)
    source = _source_of(found.origin) if found else None
    if found is None or source is None or not os.path.isfile(source):
        return None
    spec = ModuleSpec(name, SourceFileLoader(name, source), origin=source)
    spec.submodule_search_locations = found.submodule_search_locations
    spec.has_location = True
    return spec


def is_installed(name: str) -> bool:
    """Whether this module, whose package is imported, is installed in compiled form."""
    path = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    found = PathFinder.find_spec(name, path)
    return bool(found and _source_of(found.origin))


def why_unpatchable() -> str | None:
    """None, unless a package that we patch is loaded in compiled form; then, what the user can do.

    The text is the whole message for a CleanupError. Any thread may call this; it does not raise.
    """
    for name, module in sys.modules.copy().items():
        package = name.partition(".")[0]
        if package not in _PACKAGES or name in _HARMLESS:
            continue
        source = _source_of(getattr(module, "__file__", None))
        if source is None:
            continue
        if os.path.isfile(source):
            return (
                f"cannot protect {package}: it is compiled, and was imported before cwl_cleanup. "
                f"Put `import cwl_cleanup` above the first import of {package}, or start Python "
                f"with CWL_CLEANUP=1, so that {package} is loaded from its sources"
            )
        distribution = package.replace("_", "-")
        return (
            f"cannot protect {package}: it is compiled, and its source {source} is missing. "
            f"Install a pure-Python one: {sys.executable} -m pip install --force-reinstall "
            f"--no-deps --no-binary {distribution} {distribution}"
        )
    return None


def _source_of(file: str | None) -> str | None:
    """Where the source of a compiled module would be, or None for any other file."""
    if file is None or not file.endswith(tuple(EXTENSION_SUFFIXES)):
        return None
    directory, name = os.path.split(file)
    return os.path.join(directory, name.partition(".")[0] + ".py")
