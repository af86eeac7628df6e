"""Recognises loops that some ranks go through more often than others."""

from bot.rules.counts import counts_in
from bot.rules.flow import Op, Term, Trace, contains, walk
from bot.rules.ranks.evaluation import WORLD, RankEvaluator

# Stands for a length that is not known. No usual count divides it.
_LENGTH = 101
_WRAPPERS = ("enumerate", "tqdm", "list", "tuple", "iter", "reversed", "sorted")


def is_uneven(trace: Trace, loop: Term) -> bool:
    trips = {_trips(loop, RankEvaluator(rank, _LENGTH)) for rank in range(WORLD)}
    if None in trips or len(trips) == 1:
        return False
    # The loop's own bounds have been evaluated and are uneven, so they cannot be what evens it out.
    counted = {term.key for term in walk(loop.args[0], _operands)}
    return not any(_evens_out(term, loop) for term in trace.terms if term.key not in counted)


def _operands(term: Term) -> tuple[Term, ...]:
    plain = term.op in (Op.OPERATOR, Op.EITHER) or term.is_call("range", "int", "min", "max")
    return term.args if plain else ()


def _trips(loop: Term, evaluator: RankEvaluator) -> int | None:
    source = loop.args[0]
    if loop.op is Op.TEST:
        return _length([*source.args], evaluator) if source.is_operator("<", "<=") else None
    source = source.unwrapped(*_WRAPPERS)
    if source.is_call("range", "trange"):
        if len(source.args) == 1 and (whole := source.args[0]).is_call("len") and whole.args:
            return _strided(whole.args[0], evaluator)
        return _length([*source.args], evaluator)
    return _strided(source, evaluator)


def _length(bounds: list[Term], evaluator: RankEvaluator) -> int | None:
    numbers = [number for bound in bounds if (number := evaluator.number(bound)) is not None]
    valid = 0 < len(numbers) == len(bounds) <= 3 and 0 not in numbers[2:]
    return len(range(*numbers)) if valid else None


def _strided(source: Term, evaluator: RankEvaluator) -> int | None:
    """The length of `data[rank::world_size]`."""
    if source.op is not Op.INDEX or source.args[1].op is not Op.SLICE:
        return None
    data, (lower, upper, step) = source.args[0], source.args[1].args
    start, stride = evaluator.number(lower), evaluator.number(step)
    if start is None or not stride or not upper.is_none:
        return None
    return len(range(start, len(data.args) if data.op is Op.TUPLE else _LENGTH, stride))


def _evens_out(term: Term, loop: Term) -> bool:
    """Whether the term checks, pads, cuts or builds a length by the count, or makes the ranks agree on it."""
    if term.is_operator("%", "//") or (term.is_operator("/") and term.args[0].is_call("len")):
        return bool(counts_in(term.args[1]))
    if term.is_operator("*") and any(map(counts_in, term.args)):
        return contains(loop, term)
    return term.is_call("Join", "join_uneven_inputs") or term.name in ("MIN", "MAX")
