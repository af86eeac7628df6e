"""A literal size placed on a mesh axis that grows with the device count."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bot.model import Kind, listed, on_devices
from bot.rules.counts import arithmetic, follows_count
from bot.rules.evaluation import chosen, counts_reaching, number_at
from bot.rules.evidence import StaticEvidence
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Op, Term, walk
from bot.rules.flow.trace import Trace
from bot.rules.placements import ShardedAxis, placements

# Stands for a large host, to tell an axis that grows with the count from one of a fixed size.
_MANY = 720


def literal_on_mesh(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    if not trace.find(_builds_mesh, Op.CALL):
        return
    at_scale = {(id(found.call), found.axes): found.ways for found in placements(trace, _MANY)}
    refused: dict[tuple[int, int], dict[int, tuple[Term, ShardedAxis]]] = defaultdict(dict)
    for count in counts:
        for found in placements(trace, count):
            if at_scale.get((id(found.call), found.axes), found.ways) == found.ways:
                continue
            for literal, size in _literals(found.size, count):
                if size % found.ways and counts_reaching(trace, found.call.site, [count]):
                    refused[id(literal.site), size].setdefault(count, (literal, found))
    for (_, size), by_count in refused.items():
        literal, found = by_count[min(by_count)]
        axes = listed(f'"{axis}"' for axis in found.axes)
        message = (
            f"A fixed size of {size} is split over mesh axis {axes}, which grows with the device count, "
            f"and does not divide on {on_devices(by_count)}. Make it a multiple of `jax.device_count()`."
        )
        yield StaticEvidence(
            Kind.INDIVISIBLE, literal.site.location, message, size=size, axis=found.dimension
        )


def _builds_mesh(call: Term) -> bool:
    return call.name in ("Mesh", "make_mesh")


def _literals(dimension: Term, count: int) -> Iterator[tuple[Term, int]]:
    """Each fixed size that the dimension can have, with the literal that it is written as."""
    for option in dimension.args if dimension.op is Op.ANY else (dimension,):
        option = chosen(option, count)
        size = number_at(option, count)
        if size is not None and size > 0 and not follows_count(option):
            written = (chosen(part, count) for part in walk(option, arithmetic))
            yield from [(part, size) for part in written if part.integer is not None][:1]
