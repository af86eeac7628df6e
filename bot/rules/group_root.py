"""Rule: a rank within a group is given as `src` or `dst`, which PyTorch takes for a global rank."""

import ast
from collections.abc import Iterator, Sequence

from bot.analysis.syntax import last_name, nodes_of
from bot.model import Kind
from bot.probe.names import words
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import choices
from bot.rules.ranks.collectives import is_collective, subgroup

# The position of the root among each collective's arguments.
_ROOTS = {
    "broadcast": 1, "reduce": 1, "broadcast_object_list": 1, "gather": 2, "scatter": 2, "gather_object": 2,
    "scatter_object_list": 2,
}  # fmt: skip
_CONVERSIONS = {"get_global_rank", "get_process_group_ranks", "get_group_rank"}


def group_root(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for call in trace.find(_has_a_root, Op.CALL):
        root, group = call.argument(_ROOTS[call.name], "src", "dst"), subgroup(call)
        if not root or not group or call.site.stack[-1:] != (trace.function,):
            continue
        is_own = any(_is_rank_in(part, group) for part in walk(root, _offsets))
        if is_own or (_is_plain(root) and _counts_in_the_group(program, trace, root, group)):
            message = (
                f"This code numbers its ranks within a group, but `{call.name}` takes its root for a global "
                "rank, so it fails in a group that lacks that rank. Pass `group_src` or `group_dst`, or "
                "convert with `get_global_rank`."
            )
            title = "a rank within a group may be taken for a global one"
            yield StaticEvidence(Kind.FAILS_AT_SCALE, call.location, message, title=title)


def _has_a_root(term: Term) -> bool:
    return term.name in _ROOTS and bool(term.dotted) and is_collective(term)


def _offsets(term: Term) -> tuple[Term, ...]:
    """`global_rank - group_rank` is global again, so only literals and remainders are looked through."""
    is_shifted = term.is_operator("+", "-") and term.args[1].integer is not None
    return term.args[:1] if is_shifted or term.is_operator("%") else ()


def _is_rank_in(term: Term, group: Term) -> bool:
    is_query = term.dotted == "torch.distributed.get_rank" or term.is_call("rank")
    return is_query and any(part.key == group.key for part in term.parts)


def _is_plain(root: Term) -> bool:
    """Whether it is a literal, or a parameter whose name does not say that it is global."""
    options = choices(root)
    is_given = all(each.integer is not None or each.op in (Op.UNKNOWN, Op.ANY) for each in options)
    return is_given and not any("global" in words(name) for each in options for name in each.names)


def _counts_in_the_group(program: Program, trace: Trace, root: Term, group: Term) -> bool:
    """Whether the function compares its rank in the group with the root, or its class knows no other rank."""
    tests = (each.args for each in trace.terms if each.is_operator("==", "!="))
    if any(_is_rank_in(a, group) and b.key == root.key for sides in tests for a, b in (sides, sides[::-1])):
        return True
    owner = program.owner(trace.function)
    calls = nodes_of(ast.Call, owner.node) if owner else []
    ranks = [each for each in calls if last_name(each) == "get_rank"]
    given = [last_name(part) for each in ranks for part in (*each.args, *(k.value for k in each.keywords))]
    is_converted = any(last_name(each) in _CONVERSIONS for each in calls)
    return bool(ranks) and len(given) == len(ranks) and set(given) <= {*group.names} and not is_converted
