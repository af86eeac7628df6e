"""Data flow: turns a function, and the project's functions that it calls, into terms. Nothing is run."""

from bot.rules.flow.program import Program
from bot.rules.flow.terms import Op, Term, contains, walk
from bot.rules.flow.trace import Trace

__all__ = ["Op", "Program", "Term", "Trace", "contains", "walk"]
