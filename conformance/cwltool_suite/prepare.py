"""Fetch the tests of the installed cwltool, and make a PATH with no container engine on it."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

_TEST_DEPENDENCIES = (
    *("pytest", "pytest-timeout", "pytest-mock", "pytest-httpserver", "pytest-retry"),
    *("mock", "arcp", "bagit"),
)
_ENGINES = ("docker*", "podman*", "singularity", "apptainer", "udocker", "conda")


class NoResult(Exception):
    """The tests could not be fetched, isolated or run."""


def fetch(work: Path) -> None:
    """Fill `work/suite` and `work/dependencies`, unless an earlier call did for this version."""
    version, suite, stamp = metadata.version("cwltool"), work / "suite", work / "version"
    if stamp.exists():
        if (fetched := stamp.read_text()) != version:
            raise NoResult(f"{work} has the tests of cwltool {fetched}, not of {version}")
        return
    sdist = work / "sdist"
    _pip("download", "--no-binary=cwltool", "--no-deps", f"--dest={sdist}", f"cwltool=={version}")
    _pip("install", "--upgrade", f"--target={work / 'dependencies'}", *_TEST_DEPENDENCIES)
    suite.mkdir(exist_ok=True)
    # Without these, the tests import the installed cwltool and take our options alone.
    unwanted = ("cwltool", "cwltool.py", "cwltool.egg-info", "tox.ini")
    excluded = [f"--exclude=cwltool-{version}/{name}" for name in unwanted]
    archive = sdist / f"cwltool-{version}.tar.gz"
    _call("tar", "-xf", str(archive), f"--directory={suite}", "--strip-components=1", *excluded)
    stamp.write_text(version)


def path_without_engines(links: Path) -> str:
    """A value for PATH, made of this Python's scripts and of links in the empty directory `links`.

    A network namespace does not hide an engine's socket, so its client must not be found.
    """
    scripts = Path(sys.executable).parent
    if engine := next(filter(_is_engine, scripts.iterdir()), None):
        raise NoResult(f"{engine} is beside this Python: use an environment that lacks it")
    for directory in map(Path, os.get_exec_path()):
        for program in directory.absolute().iterdir() if directory.is_dir() else ():
            if not _is_engine(program) and not os.path.lexists(links / program.name):
                (links / program.name).symlink_to(program)
    return os.pathsep.join([str(scripts), str(links)])


def without_network() -> list[str]:
    """The words that run a command in a new network namespace."""
    if not shutil.which("unshare"):
        raise NoResult("unshare is missing, and the tests must not reach the network")
    return ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def _is_engine(program: Path) -> bool:
    return any(map(program.match, _ENGINES))


def _pip(*words: str) -> None:
    _call(sys.executable, "-m", "pip", "--quiet", *words)


def _call(*argv: str) -> None:
    if status := subprocess.call(argv, stdin=subprocess.DEVNULL):
        raise NoResult(f"exit status {status} from: {' '.join(argv)}")
