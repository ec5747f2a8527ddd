"""The results so far, a JSON object on each line, so that a long run can go on in slices."""

import json
from pathlib import Path

from .checks import checks_of
from .rows import Row


class Journal:
    """The latest line for a check is the one that counts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self._results = {(e["row"], e["check"]): e for e in map(json.loads, lines)}

    def has_passed(self, row: Row, check: str) -> bool:
        entry = self._results.get((str(row), check))
        return entry is not None and entry["problem"] is None

    def add(self, row: Row, check: str, versions: str, problem: str | None) -> None:
        entry = {"row": str(row), "check": check, "versions": versions, "problem": problem}
        self._results[str(row), check] = entry
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def table(self, rows: list[Row]) -> str:
        """In Markdown. What has not run is counted as such."""
        lines = ["| Runner | Versions | Mode | Passed | Failed | Not run |", "|---" * 6 + "|"]
        for row in rows:
            names = checks_of(row)
            found = [entry for name in names if (entry := self._results.get((str(row), name)))]
            failed = [entry["check"] for entry in found if entry["problem"]]
            cells = [
                row.runner,
                found[-1]["versions"] if found else row.environment.name,
                "patched" if row.is_supported else "one keeper",
                len(found) - len(failed),
                ", ".join(failed) or 0,
                len(names) - len(found),
            ]
            lines.append(f"| {' | '.join(map(str, cells))} |")
        return "\n".join(lines)
