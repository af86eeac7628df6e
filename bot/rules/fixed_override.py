"""A fixed size that takes the place of a default that scales with the device count."""

from collections.abc import Iterator, Sequence

from bot.model import Kind, on_devices
from bot.rules.counts import chosen, is_count, number_at
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Op, Term, Trace, walk
from bot.rules.reach import counts_reaching
from bot.rules.shapes import shape_of
from bot.rules.suspicion import Lead
from bot.rules.vocabulary import names_size

# Powers of two, so that `max(8, n)` and `n // tp * tp` also show that they scale.
_LARGE_COUNTS = (256, 1024)
_DEVICE_USES = ("make_mesh", "create_device_mesh", "init_device_mesh", "spawn")


def fixed_override(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[Lead]:
    for term in trace.terms:
        if not (pair := _override(term)):
            continue
        default, fixed = pair
        size = fixed.integer
        if size is None or size <= 0 or not _scales(default) or not _is_size(trace, fixed):
            continue
        if refused := [count for count in counts_reaching(trace, term.site, counts) if size % count]:
            message = (
                f"`{fixed.labels[-1]}={size}` overrides a default that scales with the device count, and "
                f"does not divide over {on_devices(refused)}. Drop it, or make it a multiple of the count."
            )
            yield Lead(Kind.INDIVISIBLE, fixed.site, message, size=size)


def _override(term: Term) -> tuple[Term, Term] | None:
    """The default, and the value that is used in its place."""
    if term.op is Op.OVERRIDE:
        return term.args[0], term.args[1]
    if not (term.op is Op.EITHER or term.is_operator("or")) or len(options := term.alternatives) != 2:
        return None
    for default, given in (options, options[::-1]):
        # Only a choice that turns on the value itself, as `if size is None` does.
        if given.integer and given.labels and any(part.site is given.site for part in walk(term.args[0])):
            return (default, given) if chosen(term, 1) is given else None
    return None


def _scales(default: Term) -> bool:
    return all((number := number_at(default, count)) and number % count == 0 for count in _LARGE_COUNTS)


def _is_size(trace: Trace, fixed: Term) -> bool:
    """A size of data, as opposed to how many devices, threads or steps to use."""

    def holds_it(term: Term) -> bool:
        return any(part.site is fixed.site for part in walk(term))

    if not fixed.labels or is_count(fixed):
        return False
    for term in trace.terms:
        picks = term.op is Op.INDEX and term.args[0].is_call("devices", "local_devices")
        if (picks or term.is_call(*_DEVICE_USES)) and holds_it(term):
            return False
    calls = (term for term in trace.terms if term.op is Op.CALL)
    return names_size(fixed) or any(holds_it(size) for call in calls for size in shape_of(call, 1)[:1])
