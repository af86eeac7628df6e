"""Static rules: they read the code and run nothing."""

from bot.analysis.spans import changed_scope
from bot.rules.pointers import copies_of, division_among
from bot.rules.survey import suspect

__all__ = ["changed_scope", "copies_of", "division_among", "suspect"]
