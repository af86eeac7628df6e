"""Rule: a size is computed from a budget and rounded down to a multiple of a count, which can leave 0."""

from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.probe.names import words
from bot.rules.counts import arithmetic, counts_in, is_count
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import COMPARISONS, Op, Term, choices, walk

_STEPS = frozenset({"batch", "bs", "bsz", "microbatch", "minibatch", "chunk", "block", "step", "stride"})
_NUMBERS = frozenset({"num", "n", "number", "count", "total"})


def rounded_to_zero(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for rounded in trace.find(_rounds_a_quotient, Op.OPERATOR):
        # A helper is judged when it is traced alone.
        is_own = rounded.site.stack[-1:] == ((trace.function,) if trace.function else ())
        size = _size(rounded)
        if not is_own or not size or not _sizes_a_step(trace, rounded, size):
            continue
        if not _is_checked(trace, rounded, size) and not _is_checked_by_callers(program, trace, rounded):
            message = (
                "A size that comes from a division is rounded down to a multiple of the count, so it becomes "
                "0 once it is below the count. Take the `max` of it and the count, or refuse such a size."
            )
            yield StaticEvidence(Kind.INDIVISIBLE, rounded.location, message)


def _rounds_a_quotient(operator: Term) -> bool:
    size = _size(operator)
    return size is not None and not counts_in(size) and _has_no_floor(size)


def _size(operator: Term) -> Term | None:
    """Returns the `n` of `n - n % count` or `n // count * count`."""
    if operator.name == "-":
        size, rest = operator.args
        if rest.is_operator("%") and rest.args[0].key == size.key and is_count(rest.args[1]):
            return size
    if operator.name == "*":
        for share, count in (operator.args, operator.args[::-1]):
            if share.is_operator("//") and share.args[1].key == count.key and is_count(count):
                return share.args[0]
    return None


def _has_no_floor(size: Term) -> bool:
    """Whether the size is a quotient by something that varies, and so can get arbitrarily small."""
    options = walk(size, lambda term: term.args if term.is_call("min", "int") else term.alternatives)
    return any(each.is_operator("//") and not _is_constant(each.args[1]) for each in options)


def _is_constant(term: Term) -> bool:
    return all(part.op in (Op.CONSTANT, Op.OPERATOR) for part in walk(term, arithmetic))


def _sizes_a_step(trace: Trace, rounded: Term, size: Term) -> bool:
    """Whether it is the size of a batch or step. Zero batches may be meant, but not batches of zero."""
    users = trace.dependents(rounded)
    held = [part for user in users for part in user.parts if _may_be(part, rounded)]
    said = [set(words(name)) for term in (size, *held) for name in term.names]
    keywords = [set(words(key)) for user in users for key, part in user.keywords.items() if part in held]
    divides = any(user.is_operator("//", "/", "%") and _may_be(user.args[1], rounded) for user in users)
    strides = any(_may_be(step, rounded) for user in users if user.is_call("range") for step in user.args[2:])
    return divides or strides or any(each & _STEPS and not each & _NUMBERS for each in said + keywords)


def _is_checked(trace: Trace, rounded: Term, size: Term) -> bool:
    return any(_looks_for_zero(term, rounded, size) for term in trace.terms)


def _is_checked_by_callers(program: Program, trace: Trace, rounded: Term) -> bool:
    checked = [
        _is_checked(caller, again, size)
        for caller in program.callers(trace.function)
        for again in caller.terms
        if again.site[:2] == rounded.site[:2] and again.op is Op.OPERATOR and (size := _size(again))
    ]
    return bool(checked) and all(checked)


def _looks_for_zero(term: Term, rounded: Term, size: Term) -> bool:
    if term.is_call("max", "maximum", "clip", "clamp"):
        return any(_may_be(part, rounded) for part in term.parts)
    # A check in the code that receives the size is where it fails, and so is no guard.
    if not term.is_operator("or") and not {*term.site.stack} <= {*rounded.site.stack}:
        return False
    if term.op in (Op.TEST, Op.ASSERT, Op.EITHER) or term.is_operator("not", "or", "and"):
        return any(_may_be(part, rounded) for part in (term.args[:1] if term.op is Op.EITHER else term.args))
    sides = (term.args, term.args[::-1]) if term.is_operator(*COMPARISONS) else ()
    bounds = (bound for value, bound in sides if _may_be(value, rounded) or _may_be(value, size))
    return any(bound.integer is not None or counts_in(bound) for bound in bounds)


def _may_be(term: Term, wanted: Term) -> bool:
    """Whether the term has the wanted value on some path."""
    return any(option.key == wanted.key for option in choices(term))
