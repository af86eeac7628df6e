"""The counts at which a test gets as far as some line, and fails if that line raises."""

from collections.abc import Sequence

from bot.rules.counts import follows_count, truth_at
from bot.rules.flow.terms import Op, Site, Term
from bot.rules.flow.trace import Trace


def counts_reaching(trace: Trace, site: Site, counts: Sequence[int]) -> list[int]:
    """A condition on the count that cannot be worked out is taken to protect the line."""
    if any(condition.op is Op.TOLERATED for condition in site.conditions):
        return []
    skips = [term for term in trace.terms if term.op is Op.SKIP]
    return [
        count
        for count in counts
        if all(_may_hold(condition, count) for condition in site.conditions)
        and not any(_may_skip(skip, count) for skip in skips)
    ]


def _may_hold(condition: Term, count: int) -> bool:
    truth = truth_at(condition, count)
    return not follows_count(condition) if truth is None else truth


def _may_skip(skip: Term, count: int) -> bool:
    truths = [truth_at(condition, count) for condition in skip.site.conditions]
    return False not in truths and (None not in truths or any(map(follows_count, skip.site.conditions)))
