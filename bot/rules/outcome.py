"""What comes of applying the rules to one function."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from bot.model import Location
from bot.rules.evidence import Lead
from bot.rules.flow.symbols import Question
from bot.rules.flow.terms import Function


@dataclass(frozen=True)
class Found:
    lead: Lead
    # The lines of the function that was being read; None for the module's own code.
    origin: range | None

    @property
    def location(self) -> Location:
        return self.lead.site.location


@dataclass(frozen=True)
class Outcome:
    found: list[Found]
    # What was looked up for its trace. None if the rules also looked elsewhere, such as at its callers.
    asked: list[Set[Question]] | None
    terms: int


# Of one file, with None for the module's own code. A function that the rules did not get through has none.
FileOutcomes = Mapping[Function | None, Outcome | None]
