"""Phrases for messages, in any process."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a workflow cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def short_host(host: str) -> str:
    """Without its domain, which a scheduler and the host itself may give differently."""
    return host.partition(".")[0]


def counted(number: int, noun: str) -> str:
    """Such as "1 process" or "2 directories"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("y"):
        return f"{number} {noun[:-1]}ies"
    return f"{number} {noun}{'es' if noun.endswith('s') else 's'}"


def size(count: float) -> str:
    """A number of bytes, such as "4.0K" or "1.5G"."""
    for unit in "KMGT":
        count /= 1024
        if count < 1000:
            return f"{count:.1f}{unit}"
    return f"{count:.0f}T"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Such as "sh, sleep x3, and 2 more". The result is safe to print."""
    counts: dict[str, int] = {}
    for name in names:  # The first use of a Counter costs each keeper a tenth of its cancel.
        counts[name] = counts.get(name, 0) + 1
    shown = [name if n == 1 else f"{name} x{n}" for name, n in list(counts.items())[:most]]
    if len(counts) > most:
        shown.append(f"and {len(counts) - most} more")
    return printable(", ".join(shown))
