"""Tells whether ranks other than the first run a function, and get to a place in it."""

from bot.analysis.syntax import decorators
from bot.probe.names import words
from bot.rules.flow import Op, Term, Trace, walk
from bot.rules.ranks.evaluation import WORLD, RankEvaluator, World
from bot.rules.ranks.identity import tells_the_rank

_OF_ONE_RANK = {"rank", "main", "master", "primary", "chief", "zero", "lock"}


def is_run_by_all(trace: Trace) -> bool:
    """A function that neither tests the rank nor joins a group may be one that only rank 0 calls."""
    return bool(trace.segments[-1].find(_is_for_ranks, (Op.TEST, Op.EITHER, Op.CALL)))


def _is_for_ranks(term: Term) -> bool:
    if term.op is Op.CALL:
        return term.dotted == "torch.distributed.init_process_group"
    return not term.site.calls and any(map(tells_the_rank, walk(term.args[0])))


def others_get_to(trace: Trace, term: Term) -> bool:
    """Whether nothing that may depend on the rank keeps them away, and nothing would catch their error."""
    last, site = RankEvaluator(WORLD - 1), term.site
    if last.all_hold(site.conditions) is False:
        return False
    undecided = (each for each in site.conditions if last.truth(each) is None)
    blocks = (each for each in site.within if each not in site.calls)
    parts = [part for each in (*undecided, *blocks) for part in walk(each, _operands)]
    if any(part.op is Op.TOLERATED or tells_the_rank(part) for part in parts):
        return False
    names = {name for part in parts for name in part.names}
    names |= {name for function in site.stack for name in decorators(function.node)} - {"main"}
    ends = (each for each in trace.find(exits, Op.CALL) if World().reaching(each))
    return (
        all(_OF_ONE_RANK.isdisjoint(words(name)) for name in names)
        and not any(last.all_hold(each.site.conditions) for each in ends)
        and last.all_hold(trace.asserted_before(term)) is not False
    )


def exits(call: Term) -> bool:
    return call.name in ("exit", "quit", "_exit")


def _operands(term: Term) -> tuple[Term, ...]:
    return (*term.args, *term.keywords.values())
