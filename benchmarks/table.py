"""Results as Markdown."""

from collections import defaultdict

from .figures import NEVER, Row, show
from .results import Result

HEADER = (
    "| Measure | Stock, or the floor | cwl-cleanup | Ratio | Samples | Target | Result |\n"
    "|---|--:|--:|--:|--:|---|---|"
)


def _line(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _ratio(row: Row) -> str:
    bounds = " ({:.2f} to {:.2f})".format(*row.interval) if row.interval else ""
    return "" if row.ratio is None else f"{row.ratio:.3g}{bounds}"


def row_line(row: Row, quick: bool) -> str:
    if (median := row.stock_median) is None:
        stock = ""
    else:
        stock = f"not over after {row.bound:g} s" if median == NEVER else show(median, row.unit)
    if row.target is None:
        verdict = ""
    elif quick or row.met is None:  # the targets are for the full sizes
        verdict = "not judged"
    else:
        verdict = "met" if row.met else "**missed**"
    return _line(
        row.label,
        stock,
        show(row.plugin_median, row.unit),
        _ratio(row),
        ", ".join(str(len(samples)) for samples in (row.stock, row.plugin) if samples),
        row.goal,
        verdict,
    )


def problem_line(name: str, result: Result) -> str | None:
    if not (why := result.error or result.missing):
        return None
    verdict = "**failed**" if result.error else "not measured"
    return _line(name, "", "", "", "", "", f"{verdict}: {why.splitlines()[0]}")


def footer(results: dict[str, Result]) -> str:
    groups = defaultdict(list)
    for name, result in results.items():
        machine = "; ".join(
            f"{key} {value}".removeprefix("hardware ") for key, value in result.machine.items()
        )
        groups[f"{result.date}: {machine}"].append(name)
    lines = ["", "Medians. The ratio is cwl-cleanup over stock, with its 95% interval."]
    for setting, names in groups.items():
        which = f" ({', '.join(names)})" if len(groups) > 1 else ""
        lines.append(f"Measured{which} on {setting}.")
    return "\n".join(lines)


def whole(results: dict[str, Result]) -> str:
    lines = [HEADER]
    for name, result in results.items():
        lines += [row_line(row, result.quick) for row in result.rows]
        if problem := problem_line(name, result):
            lines.append(problem)
    return "\n".join([*lines, footer(results)])
