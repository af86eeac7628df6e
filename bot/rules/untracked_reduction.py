"""Rule: a loss goes through an `all_reduce` that autograd does not see."""

from collections.abc import Iterator, Sequence

from bot.analysis.syntax import last_name
from bot.model import Kind
from bot.probe.names import words
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.gradients import differentiable, is_without_gradients
from bot.rules.vocabulary import has_word

_OF_A_LOSS = {"loss", "criterion"}
# Counts, statistics and a teacher's results are meant to have none.
_COUNTS = (
    "n", "num", "count", "counts", "total", "size", "mask", "weight", "weights", "target", "targets",
    "labels", "teacher",
)  # fmt: skip
_MESSAGE = (
    "`torch.distributed.all_reduce` changes this tensor in place, and autograd does not see that. Each rank "
    "then passes back only its own part of the gradient, and after DDP's mean the gradient is one device's "
    "divided by the number of ranks. Use `torch.distributed.nn.all_reduce`."
)


def untracked_reduction(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for call in trace.find(_is_all_reduce, Op.CALL) if trace.function else ():
        if not (tensor := call.argument(0, "tensor")) or is_without_gradients(call):
            continue
        returns = (each for each in trace.find(bool, Op.RETURN) if not each.site.calls)
        is_returned = any(_carries(result, tensor) for each in returns for result in each.args)
        if is_returned and _may_have_gradient(tensor) and _is_forward_of_a_loss(program, trace):
            title = "a loss's gradient may shrink with the number of ranks"
            yield StaticEvidence(Kind.MISMATCH, call.location, _MESSAGE, title=title)


def _is_all_reduce(term: Term) -> bool:
    return term.dotted == "torch.distributed.all_reduce"


def _carries(result: Term, tensor: Term) -> bool:
    """Whether the result is computed from it. To return the tensor itself is to report it."""
    return result.key != tensor.key and any(each.key == tensor.key for each in walk(result, differentiable))


def _may_have_gradient(tensor: Term) -> bool:
    """Whether it is computed from an argument."""
    parts = walk(tensor, lambda term: () if term.op is Op.ATTRIBUTE else differentiable(term))
    is_given = any(each.op is Op.UNKNOWN and each.name and not has_word(each, *_COUNTS) for each in parts)
    return is_given and not has_word(tensor, *_COUNTS, *_OF_A_LOSS)


def _is_forward_of_a_loss(program: Program, trace: Trace) -> bool:
    """A layer's `all_reduce` may be for inference alone, and an autograd function has its own backward."""
    owner = program.owner(trace.function)
    if not owner or not trace.function or trace.function.name != "forward":
        return False
    bases = [last_name(each) for each in owner.node.bases]
    said = {word.removesuffix("es") for name in (owner.node.name, trace.path, *bases) for word in words(name)}
    return "Function" not in bases and not _OF_A_LOSS.isdisjoint(said)
