"""Finds the floor divisions of a length by a count, and the one to blame for a loss that a run has shown."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from bot.analysis.codebase import Codebase, Unreadable
from bot.model import Location
from bot.rules.counts import arithmetic, counts_in, factors, is_count
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.slicing import cuts_by
from bot.rules.vocabulary import has_word, named_as_members, named_as_position, named_as_rank, named_as_width

_SPLITS = ("split", "chunk", "range", "reshape", "view", "batched")


class Division(NamedTuple):
    """`length // divisor`, or `length % divisor` where that much is cut off the end."""

    trace: Trace
    term: Term
    length: Term
    divisor: Term
    counts: tuple[Term, ...]

    def mentions_count(self, term: Term) -> bool:
        keys = {count.key for count in self.counts if count.integer is None}
        own = {id(count.site) for count in self.counts}
        asks = any(count.op is Op.CALL for count in self.counts)
        return any(
            part.key in keys or id(part.site) in own or (asks and _asks_for_count(part))
            for part in walk(term, _shaping)
        )


def divisions_by_count(trace: Trace) -> Iterator[Division]:
    products = trace.find(_quotients_times_rank, Op.OPERATOR)
    scaled_by_rank = {id(share.site) for product in products for share in _quotients_times_rank(product)}
    by_count = {*trace.find(_counts_under, Op.OPERATOR)}
    for term in trace.find(_divides, Op.OPERATOR):
        length, divisor = term.args
        counts = _counts_under(term) if term in by_count else []
        # A divisor is a count, whatever its name, if the quotient is multiplied by a rank. Heads are not.
        if not counts and id(term.site) in scaled_by_rank and not named_as_width(divisor):
            counts = [part for part in factors(divisor) if part.op is not Op.CONSTANT]
        if counts:
            yield Division(trace, term, length, divisor, tuple(counts))


def _divides(operator: Term) -> bool:
    return operator.name in ("//", "%")


def _counts_under(operator: Term) -> list[Term]:
    if not _divides(operator):
        return []
    bare = (part for part in factors(operator.args[1]) if part.op in (Op.UNKNOWN, Op.ATTRIBUTE))
    return counts_in(operator.args[1]) or [*filter(named_as_members, bare)]


def _quotients_times_rank(operator: Term) -> list[Term]:
    if operator.name != "*":
        return []
    pairs = (operator.args, operator.args[::-1])
    return [a for a, b in pairs if a.is_operator("//") and any(map(named_as_rank, walk(b, arithmetic)))]


def splits_data(division: Division) -> bool:
    """Whether it divides data, and not ranks, a model's width or a number of batches."""
    length = division.length
    parts = list(walk(length, arithmetic))
    if any(is_count(part) or _is_position(part) for part in parts):
        return False
    if any(named_as_width(part) and not part.is_call("len") for part in (length, *factors(length))):
        return False
    return not any(has_word(part, "batch", "bs", "bsz") for part in walk(division.divisor, arithmetic))


def constant_factor(term: Term) -> int:
    return math.prod(part.integer or 1 for part in factors(term) if not is_count(part))


def _asks_for_count(term: Term) -> bool:
    """As `jax.device_count()` and `mesh.size` do."""
    return (term.op is Op.CALL or (term.op is Op.ATTRIBUTE and term.name == "size")) and is_count(term)


def _shaping(term: Term) -> tuple[Term, ...]:
    """The parts of a term that can affect its shape, which leaves out the device."""
    if term.is_call("to", "cuda"):
        return term.args[:1]
    device = term.keywords.get("device")
    return tuple(part for part in term.parts if part is not device)


def _is_position(term: Term) -> bool:
    return named_as_position(term) or (term.op is Op.EACH and term.args[0].is_call("range", "arange"))


def division_among(head: Codebase, lines: Sequence[Location]) -> Location | None:
    """Picks, of the lines that a call ran, the one that most likely drops the remainder."""
    traces = {}
    for line in dict.fromkeys(lines):
        with suppress(Unreadable):
            trace = head.shared(Program).trace_at(line)
            traces[trace.path, trace.function] = trace
    by_count = [division for trace in traces.values() for division in divisions_by_count(trace)]
    quotients = [
        each for each in by_count if each.term.name == "//" and _decides_shares(each.trace, each.term)
    ]
    terms = [term for trace in traces.values() for term in trace.terms]
    tiers: list[list[Term]] = [
        # `rank // tp_size` divides by a count too, but loses nothing.
        [division.term for division in quotients if splits_data(division)],
        [division.term for division in quotients],
        [term for term in terms if term.is_operator("/") and is_count(term.args[1])],
        [term for term in terms if term.op is Op.LOOP and _is_range_of_ranks(term.args[0])],
        [
            term
            for trace in traces.values()
            for term in trace.terms
            if term.is_operator("//") and any(cuts_by(trace, term))
        ],
    ]
    for tier in tiers:
        places = {term.location for term in tier}
        if found := next((line for line in lines if line in places), None):
            return found
    return None


def _decides_shares(trace: Trace, quotient: Term) -> bool:
    """Whether more is done with it than to report it, or to return it beside the share."""
    return any(cuts_by(trace, quotient)) or any(
        each.op in (Op.INDEX, Op.LOOP, Op.TEST) or each.is_call(*_SPLITS) or each.is_operator("*")
        for each in trace.dependents(quotient)
    )


def _is_range_of_ranks(steps: Term) -> bool:
    return steps.is_call("range") and len(steps.args) == 1 and is_count(steps.args[0])
