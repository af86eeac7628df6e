"""Rule: a rank skips the backward pass when its own loss is not finite, and the others wait in theirs."""

from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.gradients import is_backward
from bot.rules.ranks.collectives import may_communicate, needs_all_ranks
from bot.rules.ranks.reach import exits, is_run_by_all
from bot.rules.ranks.wrappers import wraps
from bot.rules.vocabulary import has_word

_KEEP_THE_VALUE = ("item", "detach", "float", "cpu")
_MESSAGE = (
    "This tests the rank's own loss, and decides whether the rank makes the backward pass at {}. That pass "
    "reduces the gradients, so when one rank skips it the others wait or fall out of step. Reduce the answer "
    "over the ranks first, so that all skip together."
)


def lone_skip(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    passes = trace.find(is_backward, Op.CALL)
    for backward in passes if passes and (trace.find(wraps, Op.CALL) or is_run_by_all(trace)) else ():
        for test in filter(_tests_a_loss, backward.site.tested):
            if not _is_agreed(trace, test, backward) and _goes_on_without(trace, test, backward):
                title = "one rank may skip a backward pass that the others make"
                message = _MESSAGE.format(backward.location)
                yield StaticEvidence(Kind.HANG, test.location, message, title=title)
                return


def _tests_a_loss(term: Term) -> bool:
    is_test = term.is_call("isnan", "isinf", "isfinite") and bool(term.args)
    return is_test and has_word(term.args[0].unwrapped(*_KEEP_THE_VALUE), "loss")


def _is_agreed(trace: Trace, test: Term, backward: Term) -> bool:
    """Whether the ranks communicate anything that is made from the loss before they decide."""
    loss = test.args[0].unwrapped(*_KEEP_THE_VALUE)
    after = (each for own in walk(loss, _undivided) for each in trace.dependents(own))
    calls = (each for each in (*walk(loss, _just_before), *after) if each.op is Op.CALL)
    shared = (each for each in calls if needs_all_ranks(each) or may_communicate(each))
    return any(trace.is_before(each, backward) for each in shared)


def _just_before(term: Term) -> tuple[Term, ...]:
    return term.args if term.op is Op.OPERATOR or term.is_call(*_KEEP_THE_VALUE, "mean", "sum") else ()


def _undivided(term: Term) -> tuple[Term, ...]:
    """A sum may be reduced in place before it is divided. That the divisor is reduced says nothing."""
    return term.args[:1] if term.is_operator("/") else term.alternatives


def _goes_on_without(trace: Trace, test: Term, backward: Term) -> bool:
    """A rank that raises or exits ends the job, and one that makes another backward pass keeps in step."""
    ends = trace.find(_ends_the_step, Op.RAISE, Op.CALL)
    apart = {condition for each in ends for condition in each.site.conditions} - {*backward.site.conditions}
    return not any(test in walk(condition) for condition in apart)


def _ends_the_step(term: Term) -> bool:
    return term.op is Op.RAISE or exits(term) or is_backward(term)
