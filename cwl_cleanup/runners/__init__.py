"""The only code that imports or patches cwltool, cwl-utils or Toil.

It runs in the runner's process. Each module is patched when its owner imports it, and every patch
does nothing outside a run.
"""

from __future__ import annotations

import threading
from importlib import import_module
from types import ModuleType

from . import patching

MAIN_MODULES = {"cwltool": "cwltool.main", "toil": "toil.cwl.cwltoil"}

# Each of the runners' modules, and the modules of ours that patch it.
_PATCHES = {
    "cwl_utils.sandboxjs": ["node.engine"],
    "cachecontrol.filewrapper": ["cwltool.scratch"],
    "cwltool.utils": ["cwltool.scratch"],
    "cwltool.context": ["cwltool.scratch"],
    "cwltool.job": ["cwltool.tool_step", "cwltool.scratch"],
    "cwltool.docker": ["cwltool.scratch", "cwltool.builds"],
    "cwltool.singularity": ["cwltool.scratch"],
    "cwltool.process": ["cwltool.hint", "cwltool.final_outputs"],
    "cwltool.command_line_tool": ["cwltool.cache"],
    "cwltool.executors": ["cwltool.executors"],
    "cwltool.workflow_job": ["cwltool.fail_fast"],
    "cwltool.main": ["cwltool.signals"],
    "toil.cwl.cwltoil": ["toil.leader_hooks", "toil.results"],
}
# They run probes, image pulls and dependency resolvers.
_SPAWNERS = (
    *("cwltool.cuda", "cwltool.docker_id", "cwltool.utils"),
    *("cwltool.singularity", "cwltool.singularity_utils"),
    *("cwl_utils.image_puller", "cwl_utils.singularity", "cwl_utils.utils"),
    *("galaxy.util.commands", "spython.utils.terminal", "toil.cwl.cwltoil"),
)

_installing = threading.Lock()
_installed: set[tuple[str, str]] = set()


def install() -> None:
    """Patch the runners, once. Any thread may call it.

    Raises CleanupError, now or at a later import, if a runner has moved something that we patch.
    """
    patching.refuse_compiled()
    patches = [(target, patch) for target, ours in _PATCHES.items() for patch in ours]
    with _installing:
        for target, patch in (*patches, *((name, "spawning") for name in _SPAWNERS)):
            if (target, patch) not in _installed:
                patching.when_imported(target, _patcher(patch))
                _installed.add((target, patch))


def check_patches(command: str) -> tuple[str, str | None]:
    """Import and patch the runner behind this command. Returns its version, and any problem."""
    from importlib import metadata

    from ..core.errors import CleanupError

    package, problem = "toil" if "toil" in command else "cwltool", None
    try:
        install()
        import_module(MAIN_MODULES[package])
        if package == "toil":
            import_module(".toil.worker", __name__).patch()
    except (CleanupError, ImportError) as error:
        problem = str(error)
    return f"{package} {metadata.version(package)}", problem


def _patcher(patch: str) -> patching.Patch:
    def apply(module: ModuleType) -> None:
        import_module(f".{patch}", __name__).patch(module)

    return apply
