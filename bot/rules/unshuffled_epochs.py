"""Rule: a distributed sampler is to shuffle, and nothing ever tells it the epoch."""

import re
from collections.abc import Iterator, Sequence

from bot.analysis.codebase import Codebase
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.gradients import is_backward
from bot.rules.relevance import sources_outside_tests
from bot.rules.vocabulary import has_word

_SETS_THE_EPOCH = re.compile(rb"\.set_epoch\b|[\"']set_epoch[\"']|sampler\.epoch\b")
_LOOPS_THAT_SET_IT = re.compile(rb"\b(?:import|from) (?:accelerate|(?:pytorch_)?lightning|ignite|catalyst)\b")
_MESSAGE = (
    "This sampler shuffles by its epoch, and nothing calls its `set_epoch`. So on several ranks every "
    "epoch has the same batches in the same order. Call `set_epoch` before each."
)


def unshuffled_epochs(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for sampler in trace.find(_shuffles, Op.CALL):
        if _is_for_training(trace, sampler) and not program.codebase.shared(_may_set_the_epoch):
            title = "every epoch may have the same order"
            yield StaticEvidence(Kind.MISMATCH, sampler.location, _MESSAGE, title=title, way="epochs")


def _shuffles(call: Term) -> bool:
    shuffle = call.argument(3, "shuffle")
    is_sampler = call.name == "DistributedSampler" and call.dotted.startswith("torch.")
    return is_sampler and not (shuffle and shuffle.value is False)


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
