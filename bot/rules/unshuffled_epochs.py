"""Rule: a distributed sampler is to shuffle, and nothing ever tells it the epoch."""

import re
from collections.abc import Iterator, Sequence

from bot.analysis.codebase import Codebase
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import CHOICES
from bot.rules.gradients import is_backward
from bot.rules.relevance import sources_outside_tests
from bot.rules.vocabulary import has_word

_SETS_THE_EPOCH = re.compile(rb"\.set_epoch\b|[\"']set_epoch[\"']|sampler\.epoch\b")
_LOOPS_THAT_SET_IT = re.compile(rb"\b(?:import|from) (?:accelerate|(?:pytorch_)?lightning|ignite|catalyst)\b")
_ITERATE_ONCE = ("DataLoader", "BatchSampler", "enumerate", "tqdm", "islice")
_SEVERAL = 2
_MESSAGE = (
    "This sampler shuffles by its epoch, and nothing calls its `set_epoch`. So on several ranks every "
    "epoch has the same batches in the same order. Call `set_epoch` before each."
)


def unshuffled_epochs(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for sampler in trace.find(_shuffles, Op.CALL):
        is_never_told = _is_for_training(trace, sampler) and not program.codebase.shared(_may_set_the_epoch)
        if is_never_told and not _makes_one_pass(program, trace, sampler):
            title = "every epoch may have the same order"
            yield StaticEvidence(Kind.MISMATCH, sampler.location, _MESSAGE, title=title, way="epochs")


def _shuffles(call: Term) -> bool:
    shuffle = call.argument(3, "shuffle")
    is_sampler = call.name == "DistributedSampler" and call.dotted.startswith("torch.")
    return is_sampler and not (shuffle and shuffle.value is False) and not _gets_a_new_seed(call)


def _gets_a_new_seed(sampler: Term) -> bool:
    seed = sampler.argument(4, "seed")
    return bool(seed and any(each.op is Op.EACH or has_word(each, "epoch") for each in walk(seed)))


def _makes_one_pass(program: Program, trace: Trace, sampler: Term) -> bool:
    """Whether the function, a caller or the file's own code shows one pass, and none of them more."""
    traces = [trace, *program.callers(trace.function), program.trace(trace.path, None)]
    made = ((each, call) for each in traces for call in each.find(_shuffles, Op.CALL))
    return max(_passes(each, call) for each, call in made if call.location == sampler.location) == 1


def _passes(trace: Trace, sampler: Term) -> int:
    """Counts the loops over the sampler. One inside another, or code that is not read, counts as several."""
    holders, passes = {sampler.key}, 0
    for user in trace.dependents(sampler):
        if not any(part.key in holders for part in user.parts):
            continue
        if user.op in CHOICES or user.is_call(*_ITERATE_ONCE):
            holders.add(user.key)
        elif user.op in (Op.LOOP, Op.EACH):
            # `yield from` has no LOOP.
            passes += _SEVERAL if user.site.loops else user.op is Op.LOOP
        elif user.op is Op.APPLY or user in trace.unfollowed or _is_foreign(user):
            passes += _SEVERAL
    return passes


def _is_foreign(call: Term) -> bool:
    return call.op is Op.CALL and isinstance(call.value, str) and call.name not in ("len", "print")


def _is_for_training(trace: Trace, sampler: Term) -> bool:
    loaders = (each for each in trace.dependents(sampler) if each.is_call("DataLoader"))
    named = [*walk(sampler, lambda term: term.parts[:1]), *loaders]
    if any(has_word(each, "train", "trainset", "training") for each in named):
        return True
    is_for_evaluation = any(has_word(each, "val", "valid", "validation", "test", "eval") for each in named)
    return not is_for_evaluation and bool(trace.find(is_backward, Op.CALL))


def _may_set_the_epoch(codebase: Codebase) -> bool:
    sources = sources_outside_tests(codebase)
    return any(_SETS_THE_EPOCH.search(each) or _LOOPS_THAT_SET_IT.search(each) for each in sources)
