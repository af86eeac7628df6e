"""Rule: a value that only some ranks have is used by the others too."""

import ast
from collections.abc import Iterator, Sequence

from bot.analysis.resolver import Imported
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.ranks.evaluation import WORLD, World
from bot.rules.ranks.reach import is_run_by_all, others_get_to

_MESSAGE = (
    "`{name}` {lacks}, by the condition on line {line}, and the other ranks get here too. "
    "Put this under the same condition, or give all ranks a value."
)


def missing_on_ranks(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    if not is_run_by_all(trace):
        return
    world, reported = World(), set()
    for use in trace.find(_may_lack_a_value, Op.UNBOUND, Op.ATTRIBUTE, Op.INDEX, Op.LOOP, Op.CALL):
        is_unbound = use.op is Op.UNBOUND
        cause = _only_for_first(use.args, world) if is_unbound else _none_unless_first(use.args[0], world)
        name = use.name if is_unbound else "".join(use.args[0].labels[-1:])
        if not cause or not name or name in reported or not others_get_to(trace, use):
            continue
        if not (is_unbound and _is_bound_elsewhere(program, use)):
            reported.add(name)
            lacks = "is set only on rank 0" if is_unbound else "is None except on rank 0"
            message = _MESSAGE.format(name=name, lacks=lacks, line=cause.site.line)
            title = "other ranks may use a value that only rank 0 has"
            yield StaticEvidence(Kind.FAILS_AT_SCALE, use.location, message, title=title)


def _may_lack_a_value(use: Term) -> bool:
    if use.op is Op.CALL and not (use.name == "len" and use.args):
        return False
    return use.op is Op.UNBOUND or use.args[0].op is Op.EITHER


def _only_for_first(conditions: Sequence[Term], world: World) -> Term | None:
    # In `for turn in range(size): if rank == turn`, every rank has its turn.
    fixed = (each for each in conditions if not any(part.op is Op.EACH for part in walk(each)))
    return next((each for each in fixed if world.singled_out([each]) == {0}), None)


def _none_unless_first(value: Term, world: World) -> Term | None:
    if value.op is not Op.EITHER:
        return None
    condition, one, other = value.args
    is_for_first = world.singled_out([condition]) == {0} and other.is_none
    is_for_others = world.surely([condition]) == set(range(1, WORLD)) and one.is_none
    return condition if is_for_first or is_for_others else None


def _is_bound_elsewhere(program: Program, use: Term) -> bool:
    if not use.site.stack:
        found = program.resolver.top_level(use.site.path, use.name)
        return any(isinstance(each, Imported) for each in found)
    nodes = ast.walk(use.site.stack[-1].node)
    return any(isinstance(each, ast.Global | ast.Nonlocal) and use.name in each.names for each in nodes)
