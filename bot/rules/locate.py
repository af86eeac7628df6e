"""Finds the line to blame for a loss of data that a run has reproduced."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Codebase, Unreadable
from bot.model import Location
from bot.rules.counts import is_count
from bot.rules.divisions import divisions_by_count, splits_data
from bot.rules.flow import Op, Program, Term, Trace


def division_among(head: Codebase, lines: Sequence[Location]) -> Location | None:
    """Picks, of the lines that a call ran, the one that most likely drops the remainder."""
    traces = list(_traces(head.shared(Program), lines))
    by_count = [division for trace in traces for division in divisions_by_count(trace)]
    quotients = [division for division in by_count if division.term.name == "//"]
    terms = [term for trace in traces for term in trace.terms]
    tiers: list[list[Term]] = [
        # `rank // tp_size` divides by a count too, but loses nothing.
        [division.term for division in quotients if splits_data(division)],
        [division.term for division in quotients],
        [term for term in terms if term.is_operator("/") and is_count(term.args[1])],
        [term for term in terms if _is_loop_over_ranks(term)],
        [term for term in terms if term.is_operator("//")],
    ]
    for tier in tiers:
        places = {term.location for term in tier}
        if found := next((line for line in lines if line in places), None):
            return found
    return None


def _is_loop_over_ranks(term: Term) -> bool:
    steps = term.args[0] if term.op is Op.LOOP else None
    return steps is not None and steps.is_call("range") and len(steps.args) == 1 and is_count(steps.args[0])


def _traces(program: Program, lines: Sequence[Location]) -> Iterator[Trace]:
    seen = set()
    for line in dict.fromkeys(lines):
        with suppress(Unreadable):
            trace = program.trace_at(line)
            if (trace.path, trace.function) not in seen:
                seen.add((trace.path, trace.function))
                yield trace
