"""Rule: only some ranks reach a collective."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.analysis.syntax import span
from bot.model import Kind, listed
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace
from bot.rules.ranks.collectives import early_exit, is_matched, needs_all_ranks, subgroup
from bot.rules.ranks.evaluation import WORLD, World
from bot.rules.ranks.identity import tells_the_rank
from bot.rules.ranks.loops import is_uneven
from bot.rules.vocabulary import has_word

_MAX_COLLECTIVES = 200


class _Mismatch(NamedTuple):
    call: Term
    # The condition, exit or loop. Each is reported once, however many collectives it affects.
    cause: Term
    # The ranks that miss the call. Empty if they only make it less often.
    absent: set[int]
    message: str


def lone_collective(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    world, reported = World(), set()
    for collective in trace.find(needs_all_ranks, Op.CALL)[:_MAX_COLLECTIVES]:
        chain = [*collective.site.calls, collective]
        own = [term for term in chain if _is_written_in(trace, term)]
        if not own or not _spans_the_ranks_tested(collective) or _is_expected_to_fail(collective):
            continue
        # A helper's own conditions are judged when it is traced alone. Here they only have to hold.
        if not world.surely([c for c in collective.site.conditions if c not in own[-1].site.conditions]):
            continue
        mismatch = _under_condition(own, collective, world)
        if not mismatch and not subgroup(collective):
            mismatch = _after_exit(trace, own[-1], world) or _in_uneven_loop(trace, own[-1])
        if not mismatch or mismatch.cause in reported:
            continue
        if mismatch.absent and is_matched(program, trace, collective, mismatch.absent, world):
            continue
        reported.add(mismatch.cause)
        helper = f", which `{mismatch.call.name}` calls at {collective.location},"
        message = f"`{collective.name}`{'' if mismatch.call is collective else helper} {mismatch.message}"
        trail = tuple(term.location for term in chain[chain.index(mismatch.call) :])
        sure = world.surely(collective.site.conditions) and world.surely(mismatch.cause.site.conditions)
        yield StaticEvidence(Kind.HANG, trail[0], message, trail=trail, shows_when_run=bool(sure))


def _is_written_in(trace: Trace, term: Term) -> bool:
    if trace.function is None:
        return not term.site.stack
    return term.site.path == trace.path and term.site.line in span(trace.function.node)


def _is_expected_to_fail(collective: Term) -> bool:
    entered = collective.site.contexts
    return any(has_word(each, "raises") for context in entered for each in (context, *context.alternatives))


def _spans_the_ranks_tested(collective: Term) -> bool:
    """Whether all ranks that the conditions tell apart are in the collective's group.

    For a subgroup, a condition may just select the members, unless it tests the rank in that group.
    """
    if (group := subgroup(collective)) is None:
        return True
    ranks = filter(tells_the_rank, collective.site.tested)
    return all(any(part.key == group.key for part in rank.parts) for rank in ranks)


def _under_condition(calls: list[Term], collective: Term, world: World) -> _Mismatch | None:
    call, present = next(filter(world.reaching, calls), None), world.reaching(collective)
    if call is None or not present:
        return None
    cause = next((each for each in call.site.conditions if world.singled_out([each])), call)
    message = (
        f"needs every rank, but only {_describe(present)} of {WORLD} can reach it and the others make no "
        "matching call, so the job hangs. Call it on every rank, outside the condition."
    )
    return _Mismatch(call, cause, set(range(WORLD)) - present, message)


def _after_exit(trace: Trace, call: Term, world: World) -> _Mismatch | None:
    if (jump := early_exit(trace, call, world)) is None:
        return None
    message = (
        f"needs every rank, but only {_describe(world.reaching(jump))} of {WORLD} can take the "
        f"`{jump.name or 'return'}` on line {jump.site.line}, and the others then wait. Broadcast the "
        "decision, so that all ranks leave together."
    )
    return _Mismatch(call, jump, world.reaching(jump), message)


def _in_uneven_loop(trace: Trace, call: Term) -> _Mismatch | None:
    for loop in call.site.loops:
        if is_uneven(trace, loop):
            message = (
                f"is in a loop (line {loop.site.line}) that some ranks go through more often than others, so "
                "they wait for ranks that have left it. Give every rank the same number of steps, or "
                "communicate once after the loop."
            )
            return _Mismatch(call, loop, set(), message)
    return None


def _describe(ranks: set[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {listed(sorted(ranks))}"
