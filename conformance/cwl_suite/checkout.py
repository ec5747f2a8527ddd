"""The tests in a checkout of the CWL standard."""

import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from cwltest.utils import load_and_validate_tests, shortname

INDEX = "conformance_tests.yaml"

_IMAGE = re.compile(r"""dockerPull["']?\s*:\s*["']?([\w./:-]+)""")
_DOCUMENT = re.compile(r"[\w./-]+\.(?:cwl|yml)\b")


@dataclass(frozen=True)
class SuiteTest:
    number: int
    name: str
    tags: frozenset[str]
    tool: Path

    def images(self) -> set[str]:
        """The images that its document, or any document which that one names, asks for."""
        documents, images = [self.tool], set()
        for document in documents:
            text = document.read_text("utf-8")
            images.update(_IMAGE.findall(text))
            named = {(document.parent / name).resolve() for name in _DOCUMENT.findall(text)}
            documents.extend(path for path in named - set(documents) if path.is_file())
        return images


def copy(checkout: Path, destination: Path) -> Path:
    """A writable copy: no test can then change the user's files, or trip over their modes."""
    shutil.copytree(checkout, destination, ignore=shutil.ignore_patterns(".git"))
    for path in [destination, *destination.rglob("*")]:
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return destination


def redirect_fixed_path(suite: Path, directory: Path) -> None:
    """One test writes to /tmp by name. Any file outside its output directory serves as well."""
    tool = suite / "tests/symlink-illegal.cwl"
    if tool.exists():
        text = tool.read_text("utf-8")
        tool.write_text(text.replace("/tmp/original.txt", str(directory / "original.txt")), "utf-8")


def load(checkout: Path) -> list[SuiteTest]:
    """All tests but those in needs-scripts.txt, which lists the ones that the checkout lacks."""
    listing = checkout / "needs-scripts.txt"
    lacking = listing.read_text().split() if listing.exists() else []
    entries, _ = load_and_validate_tests(str(checkout / INDEX))
    tests = (
        SuiteTest(
            number,
            shortname(entry["id"]),
            frozenset(entry.get("tags", [])),
            Path(url2pathname(urlsplit(entry["tool"]).path)),
        )
        for number, entry in enumerate(entries, start=1)
    )
    return [test for test in tests if test.name not in lacking]
