"""Where in the source a loss that was reproduced comes from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.change.codebase import Codebase, Unreadable
from bot.model import Location
from bot.rules.copies import copies
from bot.rules.divisions import divisions_by_count, splits_data
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Term
from bot.rules.flow.trace import Trace


def copies_of(head: Codebase, location: Location) -> tuple[Location, ...]:
    """The same line in the identical copies of the function around it."""
    return copies(head.shared(Program), location)


def division_among(head: Codebase, lines: Sequence[Location]) -> Location | None:
    """Of the lines that a call ran, the first that floor-divides by a count, or else at all."""
    traces = list(_traces(head.shared(Program), lines))
    by_count = [division for trace in traces for division in divisions_by_count(trace)]
    quotients = [division for division in by_count if division.term.name == "//"]
    tiers: list[list[Term]] = [
        # `rank // tp_size` divides by a count too, but loses nothing.
        [division.term for division in quotients if splits_data(division)],
        [division.term for division in quotients],
        [term for trace in traces for term in trace.terms if term.is_operator("//")],
    ]
    for terms in tiers:
        places = {term.site.location for term in terms}
        if found := next((line for line in lines if line in places), None):
            return found
    return None


def _traces(program: Program, lines: Sequence[Location]) -> Iterator[Trace]:
    seen = set()
    for line in dict.fromkeys(lines):
        with suppress(Unreadable):
            trace = program.trace_at(line)
            if (trace.path, trace.function) not in seen:
                seen.add((trace.path, trace.function))
                yield trace
