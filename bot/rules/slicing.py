"""Finds where a quotient decides which elements are taken."""

from collections.abc import Iterator
from typing import NamedTuple

from bot.rules.counts import is_count
from bot.rules.flow import Op, Term, Trace, walk
from bot.rules.vocabulary import named_as_rank

_RANGES = ("range", "arange", "iota")
# Calls whose result is still the positions that went in.
_CARRIERS = {
    "range", "arange", "int", "long", "item", "tolist", "list", "tuple", "tensor", "as_tensor", "array",
    "asarray", "astype", "to", "cpu", "cuda", "cat", "concat", "concatenate", "stack", "hstack", "flatten",
    "ravel", "reshape", "view", "unsqueeze", "min", "max", "minimum", "maximum", "sorted", "chain",
    "cumsum", "accumulate", "repeat_interleave", "repeat", "tile", "full", "sum", "LongTensor", "iter",
}  # fmt: skip
# Calls that take elements between bounds, and calls that take those that are listed.
_BOUNDED = {
    "narrow", "dynamic_slice", "dynamic_slice_in_dim", "slice", "slice_in_dim", "islice", "skip",
    "slice_copy", "narrow_copy",
}  # fmt: skip
_LISTED = {
    "index_select", "take", "gather", "take_along_axis", "take_along_dim", "select", "Subset",
}  # fmt: skip


class Cut(NamedTuple):
    term: Term
    source: Term
    # Everything that its positions are computed from.
    inputs: list[Term]


def carried(term: Term) -> tuple[Term, ...]:
    """The parts of a term whose numbers pass into its value."""
    if term.op is Op.INDEX:
        return term.args[:1]
    if term.op is Op.CALL:
        return term.args if term.name in _CARRIERS else ()
    if term.op is Op.OPERATOR:
        return term.args if term.name in ("+", "-", "*", "neg", "or") else ()
    return term.parts if term.op in (Op.SLICE, Op.TUPLE, Op.MANY, Op.EACH, Op.EITHER, Op.ANY) else ()


def carries(term: Term, number: Term) -> bool:
    return any(part.site is number.site for part in walk(term, carried))


def cuts_by(trace: Trace, number: Term) -> Iterator[Cut]:
    holders = {id(number.site)}
    for term in trace.dependents(number):
        if any(id(part.site) in holders for part in carried(term)):
            holders.add(id(term.site))
        if _picks_one_chunk(term, holders):
            yield Cut(term, term.args[0], [term])
        positions = [position for position in _positions(term) if id(position.site) in holders]
        inputs = [part for position in positions for part in walk(position, carried)]
        spans = (part for part in inputs if part.op is Op.SLICE or part.is_call(*_RANGES))
        if inputs and (term.name in _BOUNDED or any(id(span.site) in holders for span in spans)):
            yield Cut(term, term.args[0], inputs)
        elif term.op is Op.RETURN and term.site.stack == (trace.function,) and _is_share(term, holders):
            yield Cut(term, term, list(walk(term.args[0], carried)))


def leaves_a_rest(cut: Cut, quotient: Term) -> bool:
    """Whether the cut takes only whole shares. A single share from the start is just a sample."""
    if cut.inputs == [cut.term]:
        return True
    if any(steps_over_all(part, quotient) for part in cut.inputs):
        return False
    strided = cut.source.op is Op.INDEX and any(map(is_count, walk(cut.source.args[1], carried)))
    shifted = any(part.is_operator("*", "+") and carries(part, quotient) for part in cut.inputs)
    return strided or shifted


def _positions(term: Term) -> tuple[Term, ...]:
    if term.op is Op.INDEX:
        return term.args[1:]
    takes = term.op is Op.CALL and isinstance(term.value, str) and term.name in _BOUNDED | _LISTED
    return term.parts[1:] if takes and term.args else ()


def _is_share(returned: Term, holders: set[int]) -> bool:
    """Whether it returns a sampler's `range(rank * share, (rank + 1) * share)`."""
    value = returned.args[0].unwrapped("iter", "list")
    spans = value.op is Op.SLICE or (value.is_call(*_RANGES) and len(value.args) > 1)
    return spans and all(id(bound.site) in holders for bound in value.args[:2])


def steps_over_all(term: Term, quotient: Term) -> bool:
    """Whether it is `range(0, length, share)`, which makes one more, shorter piece of the rest."""
    return term.is_call(*_RANGES) and len(term.args) == 3 and not carries(term.args[1], quotient)


def _picks_one_chunk(term: Term, holders: set[int]) -> bool:
    """Whether it is `x.split(share)[rank]` or `x.split(share)[:count]`, which lose the extra piece."""
    if term.op is not Op.INDEX:
        return False
    chunks, position = term.args
    if not (named_as_rank(position) or (position.op is Op.SLICE and is_count(position.args[1]))):
        return False
    chunks = chunks.unwrapped("list", "tuple")
    if chunks.is_call("split"):
        sizes = chunks.parts[1:2]
        return any(id(size.site) in holders and size.op is not Op.MANY for size in sizes)
    pieces = chunks.args if chunks.op is Op.MANY else ()
    steps = (part for piece in pieces for position in _positions(piece) for part in walk(position, carried))
    return any(id(by.site) in holders for step in steps if step.is_call(*_RANGES) for by in step.args[2:3])
