"""Real programs that save their work on a signal, ended in each of the ways that runs are."""

from .endings import ENDINGS, Ending
from .judge import Judge, Verdict
from .rows import PROGRAMS, Program

__all__ = ["ENDINGS", "PROGRAMS", "Ending", "Judge", "Program", "Verdict"]
