"""Finds the floor divisions of a length by a count."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from bot.rules.counts import arithmetic, counts_in, factors, is_count
from bot.rules.flow import Op, Term, Trace, walk
from bot.rules.vocabulary import has_word, named_as_members, named_as_position, named_as_rank, named_as_width


class Division(NamedTuple):
    """`length // divisor`, or `length % divisor` where that much is cut off the end."""

    term: Term
    length: Term
    divisor: Term
    counts: tuple[Term, ...]

    def mentions_count(self, term: Term) -> bool:
        keys = {count.key for count in self.counts if count.integer is None}
        own = {id(count.site) for count in self.counts}
        asks = any(count.op is Op.CALL for count in self.counts)
        return any(
            part.key in keys or id(part.site) in own or (asks and part.op is Op.CALL and is_count(part))
            for part in walk(term, _shaping)
        )


def divisions_by_count(trace: Trace) -> Iterator[Division]:
    scaled_by_rank = {
        id(share.site)
        for term in trace.find(_quotients_times_rank, Op.OPERATOR)
        for share in _quotients_times_rank(term)
    }
    by_count = {*trace.find(_counts_under, Op.OPERATOR)}
    for term in trace.find(_divides, Op.OPERATOR):
        length, divisor = term.args
        counts = _counts_under(term) if term in by_count else []
        # A divisor is a count, whatever its name, if the quotient is multiplied by a rank.
        if not counts and id(term.site) in scaled_by_rank:
            counts = [part for part in factors(divisor) if part.op is not Op.CONSTANT]
        if counts:
            yield Division(term, length, divisor, tuple(counts))


def _divides(operator: Term) -> bool:
    return operator.name in ("//", "%")


def _counts_under(operator: Term) -> list[Term]:
    if not _divides(operator):
        return []
    divisor = operator.args[1]
    return counts_in(divisor) or [part for part in factors(divisor) if _counts_members(part)]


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


def _shaping(term: Term) -> tuple[Term, ...]:
    """The parts of a term that can affect its shape, which leaves out the device."""
    if term.is_call("to", "cuda"):
        return term.args[:1]
    device = term.keywords.get("device")
    return tuple(part for part in term.parts if part is not device)


def _counts_members(term: Term) -> bool:
    return named_as_members(term) and term.op in (Op.UNKNOWN, Op.ATTRIBUTE)


def _is_position(term: Term) -> bool:
    return named_as_position(term) or (term.op is Op.EACH and term.args[0].is_call("range", "arange"))
