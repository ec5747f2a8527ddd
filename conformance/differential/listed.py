"""The differences that the docs list, which are the only ones allowed."""

import json
import re
from pathlib import Path

from .comparison import Comparison, Difference

PAGE = Path(__file__).resolve().parents[2] / "docs" / "internals" / "differences.md"

_ROW = re.compile(r"\| `([^`]+)` \| `([^`]+)` \| `([^`]+)` \| .+ \|")


def read(page: Path = PAGE) -> list[Difference]:
    """The rows of the page's table. Raises ValueError for one that cannot be read."""
    lines = [line.strip() for line in page.read_text("utf-8").splitlines() if line.startswith("|")]
    rows = []
    for line in lines[2:]:
        if not (cells := _ROW.fullmatch(line)):
            raise ValueError(f"{page}: not a key, two JSON values and a meaning: {line}")
        rows.append(Difference(cells[1], json.loads(cells[2]), json.loads(cells[3])))
    return rows


def violations(comparison: Comparison, rows: list[Difference]) -> list[str]:
    """Its faults, its differences that no row gives, and the rows that name none of its keys."""
    keys = {*comparison.stock, *comparison.plugin}
    return [
        *comparison.faults,
        *(str(found) for found in comparison.differences if found not in rows),
        *(f"{row.key} is listed, but is not a probe key" for row in rows if row.key not in keys),
    ]
