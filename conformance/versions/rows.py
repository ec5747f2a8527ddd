"""The environments, and which runner is tried in each."""

from dataclasses import dataclass

CWLTOOL, TOIL = "cwltool", "toil-cwl-runner"
OLDEST_PYTHON, NEWEST_PYTHON = "3.10", "3.15"
_TOIL_MINORS = ("8.0", "8.2", "9.0", "9.1", "9.2", "9.3", "9.4", "9.5", "9.6")
# Between them, these pin every cwltool that a supported Toil does, but the oldest and the newest.
_OTHER_PINS = ("9.1", "9.2", "9.4")


@dataclass(frozen=True)
class Environment:
    name: str
    requirements: tuple[str, ...]
    python: str | None = None
    """With None, it has the Python that runs this command."""


@dataclass(frozen=True)
class Row:
    environment: Environment
    runner: str
    is_supported: bool = True
    """Otherwise it must run unpatched, under one keeper."""

    def __str__(self) -> str:
        return f"{self.environment.name}/{self.runner}"


def _toil(minor: str) -> Environment:
    # The older releases still import pkg_resources.
    return Environment(f"toil-{minor}", (f"toil[cwl]=={minor}.*", "setuptools<80"))


_OLDEST = ("cwltool==3.1.20250110105449", "cwl-utils==0.32", "schema-salad==8.7.*")
_DEBIAN_12 = ("cwltool==3.1.20230209161050", "cwl-utils==0.22", "schema-salad==8.4.20230213094415")

RELEASES = [
    *(Row(_toil(minor), TOIL) for minor in _TOIL_MINORS),
    Row(Environment("oldest", (*_OLDEST, "setuptools<80")), CWLTOOL),
    *(Row(_toil(minor), CWLTOOL) for minor in _OTHER_PINS),
    Row(Environment("newest", ("cwltool",)), CWLTOOL),
    *(
        Row(Environment(f"python-{python}", ("toil[cwl]",), python), runner)
        for python in (OLDEST_PYTHON, NEWEST_PYTHON)
        for runner in (CWLTOOL, TOIL)
    ),
    Row(_toil("7.0"), TOIL, is_supported=False),
    Row(Environment("debian-12", (*_DEBIAN_12, "setuptools<80")), CWLTOOL, is_supported=False),
]

_GITHUB = "git+https://github.com"
_CWLTOOL_MAIN = (
    f"cwltool @ {_GITHUB}/common-workflow-language/cwltool",
    f"cwl-utils @ {_GITHUB}/common-workflow-language/cwl-utils",
)
BRANCHES = [
    Row(Environment("main-cwltool", _CWLTOOL_MAIN), CWLTOOL),
    Row(Environment("main-toil", (f"toil[cwl] @ {_GITHUB}/DataBiosphere/toil",)), TOIL),
]
