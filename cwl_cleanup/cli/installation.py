"""In `run` and `doctor`: the command that puts the plugin into a runner's own environment."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from typing import TypedDict
from urllib.parse import unquote, urlsplit

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_HOOK = "cwl_cleanup_hook.pth"
_ANSWERS_WITHIN = 60
# It runs in a Python that may lack this package, so it uses the standard library alone.
_DESCRIBE = """
import importlib.util, json, site, sys, sysconfig
ours = importlib.util.find_spec("cwl_cleanup")
print(json.dumps({
    "prefix": sys.prefix,
    "package": ours and ours.origin,
    "has_pip": bool(importlib.util.find_spec("pip")),
    "site": site.getusersitepackages() if site.ENABLE_USER_SITE else sysconfig.get_path("purelib"),
}))
"""


class _Environment(TypedDict):
    """`site` is a directory whose .pth files that Python reads."""

    prefix: str
    package: str | None
    has_pip: bool
    site: str


def advice(name: str, path: str, python: str | None) -> tuple[str, str]:
    """Why the hook does not answer in this runner command, and the command that mends that."""
    lacks = f"the Python environment of {name} ({path}) lacks the plugin"
    found = _describe(python) if python else None
    if not (python and found):
        return lacks, f"with the Python that {name} runs: python -m pip install {_source()}"
    if found["package"]:
        directory = os.path.dirname(os.path.dirname(found["package"]))
        if os.path.exists(hook := os.path.join(directory, _HOOK)):
            problem = (
                f"{name} can import the plugin, but Python reads no .pth file in {directory}, "
                "so CWL_CLEANUP=1 has no effect"
            )
            site = shlex.quote(found["site"])
            return problem, f"mkdir -p {site} && cp {shlex.quote(hook)} {site}"
    return lacks, _install_command(python, found)


def _describe(python: str) -> _Environment | None:
    try:
        done = subprocess.run(
            [python, "-c", _DESCRIBE], capture_output=True, cwd=os.sep, timeout=_ANSWERS_WITHIN
        )
        found: _Environment = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return found


def _install_command(python: str, found: _Environment) -> str:
    prefix, source, python = found["prefix"], _source(), shlex.quote(python)
    if os.path.exists(receipt := os.path.join(prefix, "uv-receipt.toml")):
        # uv replaces a tool's requirements, so those that it has are named again.
        with open(receipt, "rb") as file:
            tool, *others = map(_requirement, tomllib.load(file)["tool"]["requirements"])
        return " ".join(["uv tool install", tool, *(f"--with {r}" for r in (*others, source))])
    if os.path.exists(os.path.join(prefix, "pipx_metadata.json")):
        return f"pipx inject {shlex.quote(os.path.basename(prefix))} {source}"
    install = f"{python} -m pip install {source}"
    if found["has_pip"]:
        return install
    if os.path.isdir(os.path.join(prefix, "conda-meta")):
        conda = next(filter(shutil.which, ("conda", "mamba", "micromamba")), "conda")
        return f"{conda} install -y -p {shlex.quote(prefix)} -c conda-forge pip && {install}"
    if shutil.which("uv"):
        return f"uv pip install --python {python} {source}"
    return f"{python} -m ensurepip && {install}"


def _requirement(entry: dict[str, str]) -> str:
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    place = entry.get("path") or entry.get("directory") or entry.get("url")
    version = f" @ {place}" if place else entry.get("specifier", "")
    return shlex.quote(entry["name"] + extras + version)


def _source() -> str:
    """Where this copy was installed from, as pip takes it."""
    try:
        origin = json.loads(metadata.distribution("cwl-cleanup").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return "PATH_TO_CWL_CLEANUP"
    if vcs := origin.get("vcs_info"):
        return shlex.quote(f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}")
    url = urlsplit(origin["url"])
    return shlex.quote(unquote(url.path) if url.scheme == "file" else origin["url"])
