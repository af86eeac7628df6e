"""Rule: a fixed size overrides a default that scales with the device count."""

from collections.abc import Iterator, Sequence

from bot.model import Kind, on_devices
from bot.rules.counts import factors, follows_count, is_count, is_device_count
from bot.rules.evaluation import chosen, counts_reaching, number_at
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.frameworks import DEVICE_LISTINGS, TAKE_A_COUNT
from bot.rules.shapes import shape_of
from bot.rules.vocabulary import named_as_size

# Powers of two, so that `max(8, n)` and `n // tp * tp` also show that they scale.
_LARGE_COUNTS = (256, 1024)


def fixed_override(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for term in trace.find(_overriding, Op.OVERRIDE, Op.EITHER, Op.OPERATOR):
        [given] = _overriding(term)
        # A parametrized test gives several.
        for literal in given.args if given.op is Op.ANY else (given,):
            size = literal.integer or 0
            if size <= 0 or not _is_size(trace, given) or _is_scaled_later(trace, term, given):
                continue
            if refused := [count for count in counts_reaching(trace, term.site, counts) if size % count]:
                message = (
                    f"`{given.labels[-1]}={size}` overrides a default that scales with the device count, "
                    f"and does not divide over {on_devices(refused)}. "
                    "Drop it, or make it a multiple of the count."
                )
                yield StaticEvidence(Kind.INDIVISIBLE, literal.location, message, size=size)


def _overriding(term: Term) -> list[Term]:
    """Returns the fixed value, if there is one, that the term puts in the place of a default that scales."""
    if term.op is Op.OVERRIDE:
        default, given = term.args
        return [given] if _is_fixed(given) and _scales(default) else []
    options = term.alternatives
    for default, given in (options, options[::-1]) if len(options) == 2 else ():
        # The condition must test the value itself, as `if size is None` does.
        if _is_fixed(given) and _holds(term.args[0], given):
            kept = not follows_count(term.args[0]) and chosen(term, 1) in (given, term)
            return [given] if kept and _scales(default) else []
    return []


def _is_fixed(term: Term) -> bool:
    return bool(term.integer) or term.op is Op.ANY


def _scales(default: Term) -> bool:
    sizes = {count: number_at(default, count) for count in _LARGE_COUNTS}
    return len({*sizes.values()}) > 1 and all(size and size % count == 0 for count, size in sizes.items())


def _is_size(trace: Trace, given: Term) -> bool:
    """Whether it is a size of data, and not a number of devices, threads or steps."""
    if not given.labels or is_count(given):
        return False
    for term in trace.terms:
        picks = term.op is Op.INDEX and term.args[0].is_call(*DEVICE_LISTINGS)
        if (picks or term.is_call(*TAKE_A_COUNT)) and _holds(term, given):
            return False
    calls = (term for term in trace.terms if term.op is Op.CALL)
    leading = (size for call in calls for size in shape_of(call, 1)[:1])
    return named_as_size(given) or any(_holds(size, given) for size in leading)


def _is_scaled_later(trace: Trace, choice: Term, given: Term) -> bool:
    products = (t for t in trace.terms if t.is_operator("*") and t.site.stack == choice.site.stack)
    return any(any(map(is_device_count, factors(term))) and _holds(term, given) for term in products)


def _holds(term: Term, given: Term) -> bool:
    return any(part.site is given.site for part in walk(term))
