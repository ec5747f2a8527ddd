"""Seeded chaos: a random workflow, ended in a random way at a random moment."""

from .experiment import run_plan
from .plan import Plan, kind_of, make_plan
from .result import Result
from .stage import Stage

__all__ = ["Plan", "Result", "Stage", "kind_of", "make_plan", "run_plan"]
