"""Recognises what makes a floor division safe: a check, padding, or a rank that takes the remainder."""

import ast
from collections.abc import Sequence

from bot.analysis.syntax import Def
from bot.probe.names import admits_loss, declares_drop, words
from bot.rules.counts import arithmetic, counts_in, factors, is_count, measured
from bot.rules.divisions import Division, constant_factor
from bot.rules.evaluation import number_at
from bot.rules.flow.terms import COLLECTIONS, COMPARISONS, FunctionRef, Op, Term, contains, exclusive, walk
from bot.rules.shapes import shape_of
from bot.rules.slicing import Cut, carried, carries
from bot.rules.vocabulary import has_word, named_as_data, named_as_position, named_as_rank, named_as_width

_GUARD_WORDS = (
    "pad", "padded", "padding", "divisible", "divisibility", "divide", "multiple", "align", "ceil", "cdiv",
)  # fmt: skip


def checks(division: Division) -> list[Term]:
    """Finds the terms that check or pad the remainder of some length by the division's count."""
    terms = division.trace.terms
    used = {id(part.site) for term in terms if term.name != "divmod" for part in term.args}
    used |= {id(part.site) for term in terms for part in term.keywords.values()}
    others = (term for term in terms if term.site is not division.term.site)
    return [each for each in others if _is_check(each, division, used) or _is_guard_call(each, division)]


def is_guarded(division: Division, cuts: Sequence[Cut], cut: Cut, counts: Sequence[int]) -> bool:
    """Whether the path through the division and the cut loses nothing, or declares that it does."""

    def on_path(term: Term) -> bool:
        return not exclusive(term.site, division.term.site) and not exclusive(term.site, cut.term.site)

    recut = {id(other.source.site) for other in cuts}
    own = [check for check in checks(division) if on_path(check) and _concerns(check, division)]
    # A check against `n` does not cover a division by `2 * n`, nor does padding to it.
    if any(check.op is Op.CALL or _covers(check.args[1], division.divisor) for check in own):
        return True
    return (
        (not own and _is_multiple(division, counts))
        or any(contains(size, division.term) for size in shape_of(cut.source, 1)[:1])
        or any(_declares_loss(term, cut) for term in division.trace.terms)
        or any(on_path(term) and _takes_rest(term, division) for term in division.trace.terms)
        or any(map(_announces_loss, division.term.site.stack))
        or any(_runs_to_the_end(other, division) for other in cuts if id(other.term.site) not in recut)
    )


def _is_check(remainder: Term, division: Division, used: set[int]) -> bool:
    if not remainder.is_operator("%") or id(remainder.site) not in used:
        return False
    length, divisor = remainder.args
    if length.text or any(named_as_position(n) and not measured(n) for n in walk(length, arithmetic)):
        return False
    # The count of a padding step is often held under another name, such as `pad_to_multiple_of`.
    is_padding = has_word(divisor, *_GUARD_WORDS)
    return division.mentions_count(divisor) or is_padding or _same_name(divisor, division)


def _same_name(divisor: Term, division: Division) -> bool:
    theirs = {name for count in counts_in(divisor) for name in count.names}
    return any(name in theirs for count in division.counts for name in count.names)


def _is_guard_call(call: Term, division: Division) -> bool:
    """Whether it is an unread call like `pad_to_multiple(x, n)` or `ensure_divisibility(length, n)`."""
    if call.op is not Op.CALL or not (isinstance(call.value, str) or call in division.trace.unfollowed):
        return False
    is_named = any(word in _GUARD_WORDS for word in words(call.name))
    return is_named and any(map(division.mentions_count, call.parts))


def _concerns(check: Term, division: Division) -> bool:
    """Whether the check may be about the divided length. False only if it is clearly about another."""
    if check.op is Op.CALL or check.args[0].key == division.length.key:
        return True
    checked, divided = check.args[0], division.length
    one, other = measured(checked), measured(divided)
    divides_data = named_as_data(divided) or (other and named_as_data(other[0]))
    if is_count(checked) or (named_as_width(checked) and divides_data):
        return False
    if one and other and one[0].key == other[0].key and one[1] is not None and other[1] is not None:
        return one[1] == other[1] or min(one[1], other[1]) < 0
    # The total of packed sequences can divide while none of them does.
    return not (_is_each_length(divided) and (one or _is_last(checked)))


def _is_each_length(length: Term) -> bool:
    offsets = length.is_operator("-") and all(side.op in (Op.INDEX, Op.EACH) for side in length.args)
    return length.is_call("diff") or (offsets and length.args[0].args[-1].op is Op.SLICE)


def _is_last(length: Term) -> bool:
    return any(part.op is Op.INDEX and part.args[1].integer == -1 for part in walk(length, arithmetic))


def _covers(checked: Term, divisor: Term) -> bool:
    known = all(part.integer or is_count(part) for part in factors(checked))
    return not known or constant_factor(checked) % constant_factor(divisor) == 0


def _is_multiple(division: Division, counts: Sequence[int]) -> bool:
    """Whether the length must divide: it is rounded up, built from the count, gathered, or a fit literal."""
    length = division.length
    if length.is_operator("neg") or division.mentions_count(length):
        return True
    # What is divided by the count that a checkpoint was saved with was written by that many ranks.
    if all(has_word(count, "ckpt", "checkpoint", "saved") for count in division.counts):
        return True
    if any(map(_is_gathered, walk(length))):
        return True
    pairs = [(_length_at(length, count), number_at(division.divisor, count)) for count in counts]
    return all(size is not None and parts and size % parts == 0 for size, parts in pairs)


def _is_gathered(term: Term) -> bool:
    if term.op is Op.MANY:
        return any(item.is_call("empty", "empty_like") for item in term.args)
    return term.op is Op.CALL and bool({"gather", "allgather"} & {*words(term.name)})


def _length_at(length: Term, count: int) -> int | None:
    array, axis = measured(length) or (None, None)
    shape = shape_of(array, count) if array else ()
    known = axis is not None and 0 <= axis < len(shape)
    return number_at(shape[axis] if known and axis is not None else length, count)


def _announces_loss(function: FunctionRef) -> bool:
    docstring = ast.get_docstring(function.node) if isinstance(function.node, Def) else None
    return declares_drop(function.name) or admits_loss(docstring or "")


def _declares_loss(term: Term, cut: Cut) -> bool:
    """Whether the code has an option such as `drop_last`, or sets one for the data that it cuts."""
    if term.op is Op.CALL:
        is_set = any(declares_drop(name) and each.value is not False for name, each in term.keywords.items())
        return is_set and (contains(term, cut.term) or contains(term, cut.source) or contains(cut.term, term))
    if term.op not in (Op.TEST, Op.EITHER, Op.ASSERT):
        return term.op in (Op.UNKNOWN, Op.ATTRIBUTE) and declares_drop(term.name)
    return any(declares_drop(name) for part in walk(term.args[0], arithmetic) for name in part.names)


def _takes_rest(term: Term, division: Division) -> bool:
    quotient = division.term
    if term.is_operator("+") and any(arg.site is quotient.site for arg in term.args):
        return any(arg.integer == 1 for arg in term.args)
    if term.is_operator("-", *COMPARISONS) and quotient.name == "//":
        # `length - share * n`, or `share * n == length`.
        for whole, taken in (term.args, term.args[::-1]):
            if whole.key == division.length.key and taken.key != quotient.key and contains(taken, quotient):
                return not any(map(named_as_rank, walk(taken, carried)))
    if term.is_call("all_gather_into_tensor", "reduce_scatter_tensor"):
        # These raise an error unless the shares make up the whole.
        given = (each.unwrapped("contiguous") for each in term.parts)
        return any(each.op is Op.INDEX and carries(each.args[1], quotient) for each in given)
    if term.is_call("is_integer") and term.args and term.args[0].is_operator("/"):
        return division.mentions_count(term.args[0].args[1])
    if term.is_call("reshape", "view", "unflatten") and term.args and not contains(term.args[0], quotient):
        # Reshaping an array that was not cut raises an error if there is a remainder.
        array, *sizes = term.args
        return any(carries(size, quotient) for size in sizes) and contains(division.length, array)
    return False


def _runs_to_the_end(cut: Cut, division: Division) -> bool:
    quotient = division.term
    for part in cut.inputs:
        if part.op is Op.SLICE and _is_end(part.args[1], division) and carries(part.args[0], quotient):
            return True
        # `if end > length: end = length` only clamps.
        compares = part.op is Op.EITHER and part.args[0].is_operator("<", ">", "<=", ">=")
        if compares and contains(part.args[0], quotient):
            continue
        options = part.args if part.op is Op.MANY else part.alternatives
        if part.is_operator("+"):
            options = tuple(item for side in part.args if side.op in COLLECTIONS for item in side.args)
        ends = [option for option in options if _is_end(option, division)]
        if ends and any(carries(o, quotient) and o.site is not quotient.site for o in options):
            return True
        if any(option.is_operator("-") and _is_end(option.args[0], division) for option in part.alternatives):
            return True
    return False


def _is_end(bound: Term, division: Division) -> bool:
    return bound.is_none or bound.key == division.length.key or measured(bound) is not None
