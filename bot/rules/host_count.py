"""Rule: the count of all hosts' devices is used for one host's, or the reverse."""

from collections.abc import Iterator, Sequence

from bot.analysis.hosts import is_for_several_hosts
from bot.model import Kind
from bot.rules.counts import measured
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import choices
from bot.rules.ranks.collectives import is_collective
from bot.rules.ranks.devices import device_index, indexing
from bot.rules.ranks.identity import is_own_rank

_FOR_LOCAL = "The count of all hosts' devices {}, which is about this host's alone. Use {}."
_FOR_GLOBAL = "The count of this host's devices {}, which is about all hosts'. Use {}."


def host_count(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for count, message in _confused(trace):
        if program.codebase.shared(is_for_several_hosts):
            title = "a count may be of the wrong hosts' devices"
            yield StaticEvidence(Kind.FAILS_AT_SCALE, count.location, message, title=title, needs_hosts=True)


def _confused(trace: Trace) -> Iterator[tuple[Term, str]]:
    for call in trace.find(_applies_pmap, Op.APPLY):
        given = (part for arg in call.args[1:] for part in walk(arg))
        sizes = (_leading(part.args[1]) for part in given if part.is_call("reshape") and part.args[1:])
        for count in (each for size in sizes for each in _counts(size, "jax.device_count", "jax.devices")):
            yield count, _FOR_LOCAL.format("sizes the leading axis for `pmap`", "`jax.local_device_count()`")
    for quotient in trace.find(_divides_a_psum, Op.OPERATOR):
        for count in _counts(quotient.args[1], "jax.local_device_count", "jax.local_devices"):
            yield count, _FOR_GLOBAL.format("divides a `psum`", "`pmean`")
    for index in filter(None, map(device_index, indexing(trace))):
        is_wrapped = index.is_operator("%") and is_own_rank(index.args[0])
        for count in _counts(index.args[1], "torch.distributed.get_world_size") if is_wrapped else ():
            yield count, _FOR_LOCAL.format("picks a device", "`LOCAL_RANK`")
    for call in trace.find(_takes_the_world, Op.CALL):
        sized = call.keywords.get("num_replicas") or call.argument(0, "tensor_list", "object_list")
        lengths = [sized, *_lengths(sized)] if sized else []
        for count in (each for length in lengths for each in _counts(length, "torch.cuda.device_count")):
            yield count, _FOR_GLOBAL.format(f"is given to `{call.name}`", "`get_world_size()`")


def _applies_pmap(term: Term) -> bool:
    return term.args[0].dotted == "jax.pmap" and "devices" not in term.args[0].keywords


def _divides_a_psum(term: Term) -> bool:
    return term.is_operator("/") and term.args[0].dotted == "jax.lax.psum"


def _takes_the_world(term: Term) -> bool:
    if term.name in ("all_gather", "all_gather_object"):
        return is_collective(term) and len(term.args) < 3 and "group" not in term.keywords
    return term.name == "DistributedSampler" and "num_replicas" in term.keywords


def _leading(shape: Term) -> Term:
    while (shape.op is Op.TUPLE or shape.is_operator("+")) and shape.args:
        shape = shape.args[0]
    return shape


def _lengths(items: Term) -> Iterator[Term]:
    """Yields the `n` of `[x] * n`, or of a comprehension over `range(n)`."""
    yield from items.args if items.is_operator("*") else ()
    for loop in items.site.within[-1:] if items.op is Op.MANY else ():
        yield from loop.args[0].args[-1:] if loop.op is Op.LOOP and loop.args[0].is_call("range") else ()


def _counts(number: Term, *queries: str) -> Iterator[Term]:
    """Yields the calls whose answer, or whose answer's length, the number may be."""
    for option in choices(number):
        asked = (measured(option) or (option,))[0]
        yield from [asked] if asked.dotted in queries and not asked.parts else ()
