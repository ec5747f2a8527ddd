"""Whether a report's unconfirmed entries name just what could not be proved gone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..engines import Job

Entry = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """Some of a run's jobs. A report may name one by its step, or as its scheduler does."""

    steps: Sequence[str] = ()
    jobs: Sequence[Job] = ()

    @property
    def size(self) -> int:
        return max(len(self.steps), len(self.jobs))

    @property
    def words(self) -> set[str]:
        return {*self.steps, *(word for job in self.jobs for word in (job.id, job.name) if word)}

    def named_in(self, text: str) -> int:
        """How many of them. The two ways are not added, since both may be used of one job."""
        by_step = sum(_has(text, [step]) for step in self.steps)
        return max(by_step, sum(_has(text, [job.id, job.name]) for job in self.jobs))


@dataclass(frozen=True)
class Doubts:
    """What a fault puts beyond proof. With no fault, that is nothing."""

    required: Work = Work()
    """What the report has to name."""
    allowed: Work = Work()
    """What it may name, `required` included."""
    dead_host: str | None = None


def _has(text: str, words: Iterable[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) for word in words if word)


def _subject(entry: Entry) -> str:
    return f"{entry['name']} {entry['step'] or ''}"


def _whole(entry: Entry) -> str:
    return f"{entry['kind']} {_subject(entry).strip()} on {entry['host']}: {entry['detail']}"


def untruths(entries: list[Entry], run: Work, doubts: Doubts, anything_left: bool) -> list[str]:
    """`entries` are the report's unconfirmed ones, and `run` is all the work that there was."""
    found = []
    if anything_left and not entries:
        found.append("the report has nothing unconfirmed, although something is left")
    elif (unnamed := doubts.required.size - _covered(entries, run, doubts.required)) > 0:
        found.append(f"the report omits {unnamed} of {doubts.required.size} unproved jobs")
    if entries and doubts.dead_host:
        # A worker in a pod knows its host only by the pod's name.
        hosts = [doubts.dead_host, *(job.id for job in doubts.required.jobs)]
        text = "\n".join(map(_whole, entries))
        if not _has(text, hosts[:1]) and not any(entry["host"] in hosts for entry in entries):
            found.append(f"the report does not name the dead node, {doubts.dead_host}")
    # If something is left that should not be, an entry may be about that, and so be true.
    if not anything_left and (false := [e for e in entries if _is_needless(e, run, doubts)]):
        found.append(f"needlessly unconfirmed x{len(false)}, such as: {_whole(false[0])}")
    return found


def _covered(entries: list[Entry], run: Work, required: Work) -> int:
    """An entry for many jobs lists only the first ones, and its count stands for the rest."""
    listings = ((entry["count"], run.named_in(_subject(entry))) for entry in entries)
    unlisted = sum(max(0, count - listed) for count, listed in listings if listed > 1)
    return required.named_in("\n".join(map(_whole, entries))) + unlisted


def _is_needless(entry: Entry, run: Work, doubts: Doubts) -> bool:
    if not doubts.allowed.size or _has(_subject(entry), run.words - doubts.allowed.words):
        return True
    on_dead_host = [*doubts.allowed.words, doubts.dead_host or ""]
    return bool(doubts.dead_host) and not _has(_whole(entry), on_dead_host)
