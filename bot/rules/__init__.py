"""Static rules, which find likely bugs by reading the code."""

from bot.analysis.diff import changed_scope
from bot.rules.apply import suspect
from bot.rules.copies import copies_of
from bot.rules.divisions import division_among

__all__ = ["changed_scope", "copies_of", "division_among", "suspect"]
