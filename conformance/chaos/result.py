"""What came of one trial."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Result:
    status: int | None = None
    struck: list[str] = field(default_factory=list)
    """The faults that found their target."""
    checks: list[str] = field(default_factory=list)
    """Those of the checks that not every trial gets to, and that this one did."""
    violations: list[str] = field(default_factory=list)
    logs: Path | None = None
