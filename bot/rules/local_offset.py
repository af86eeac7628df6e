"""Rule: the local rank picks a part of what all ranks gathered, which is right on the first host only."""

from collections.abc import Iterator, Sequence

from bot.analysis.codebase import Codebase
from bot.analysis.hosts import is_for_several_hosts, tells_ranks_apart
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace
from bot.rules.flow.terms import choices
from bot.rules.ranks.identity import is_local_rank
from bot.rules.relevance import sources_outside_tests

_GATHERS = ("all_gather", "all_gather_into_tensor", "all_gather_object")
# A product and its first uses, which take it to a slice and an index, or to a sum.
_NEAR = 4
_MESSAGE = (
    "The local rank is used as a position in what all ranks gather at {}. On every host but the first, "
    "that is another rank's part. Use the global rank."
)


def local_offset(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for gather in trace.find(_gathers_from_all, Op.CALL):
        # That of `torch.distributed.nn` returns the parts. The others fill their first argument.
        whole = gather if ".nn." in gather.dotted else gather.args[0]
        gathered = {id(each.site) for each in (whole, *trace.dependents(whole))}
        for use in trace.find(_uses_local_rank, Op.OPERATOR, Op.INDEX):
            if _is_position(trace, use, gathered) and program.codebase.shared(_may_have_hosts):
                title, message = (
                    "a local rank may be taken for the global one",
                    _MESSAGE.format(gather.location),
                )
                yield StaticEvidence(Kind.MISMATCH, use.location, message, title=title, needs_hosts=True)


def _gathers_from_all(call: Term) -> bool:
    if call.name not in _GATHERS or not call.dotted.startswith("torch.distributed.") or not call.args:
        return False
    group = call.argument(1 if ".nn." in call.dotted else 2, "group")
    return not group or group.is_none or group.name == "WORLD"


def _uses_local_rank(term: Term) -> bool:
    """Whether that is its index, or one of its factors."""
    parts = term.args[1:] if term.op is Op.INDEX else term.args * term.is_operator("*")
    return any(is_local_rank(each.unwrapped("int")) for part in parts for each in choices(part))


def _is_position(trace: Trace, use: Term, gathered: set[int]) -> bool:
    """Whether it indexes what was gathered, or shifts the labels that go with that."""
    users = [use, *trace.dependents(use)][:_NEAR]
    if any(
        each.op is Op.INDEX and id(each.args[0].site) in gathered
        for each in users[: 1 if use.op is Op.INDEX else None]
    ):
        return True
    shifted = (each for each in users if any(part.is_call("arange") for part in (each, *each.args)))
    return any(id(each.site) in gathered for labels in shifted for each in trace.dependents(labels))


def _may_have_hosts(codebase: Codebase) -> bool:
    return any(map(tells_ranks_apart, sources_outside_tests(codebase))) or codebase.shared(
        is_for_several_hosts
    )
