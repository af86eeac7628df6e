"""Rule: the loss comes from the model inside `DistributedDataParallel`, so no gradient is ever reduced."""

from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import choices
from bot.rules.gradients import differentiable, is_backward, is_without_gradients
from bot.rules.ranks.collectives import is_collective
from bot.rules.ranks.wrappers import DDP

_MESSAGE = (
    "This calls the model inside `DistributedDataParallel`, and the backward pass at {} follows. The wrapper "
    "reduces gradients only after its own `forward`, so each rank trains its own model. Call the wrapper."
)


def bypassed_wrapper(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for backward in trace.find(is_backward, Op.CALL):
        calls = (each for each in walk(backward, differentiable) if each.op in (Op.CALL, Op.APPLY))
        for call in (each for each in calls if len(each.parts) > 1 and not is_without_gradients(each)):
            wrapper = _wrapper_around(call)
            if wrapper and not _is_called(trace, wrapper) and not _reduces_by_hand(trace):
                title = "the ranks' gradients may never be reduced"
                message = _MESSAGE.format(backward.location)
                yield StaticEvidence(Kind.MISMATCH, call.location, message, title=title, way="replicas")
                return


def _wrapper_around(call: Term) -> Term | None:
    """Finds the `x` of `x.module(...)` or `x.module.loss(...)`, if that is surely DDP on several ranks."""
    if call.dotted or not call.args:
        return None
    callees = [call] if call.is_call("module") else choices(call.args[0])
    for inner in (each for each in callees if each.name == "module" and each.args):
        if any(each.name == DDP for each in (*choices(inner.args[0]), *inner.site.tested)):
            return inner.args[0]
    return None


def _is_called(trace: Trace, wrapper: Term) -> bool:
    """After the wrapper's own `forward`, the backward pass reduces all gradients."""
    keys = {each.key for each in choices(wrapper) if each is wrapper or each.name == DDP}
    callees = (choices(each.args[0]) for each in trace.find(_calls_a_model, Op.APPLY, Op.CALL))
    wrapped = (options for options in callees if all(each.name != "module" for each in options))
    return any(each.key in keys for options in wrapped for each in options)


def _calls_a_model(call: Term) -> bool:
    return (
        (call.op is Op.APPLY or call.name == "forward") and bool(call.args) and not is_without_gradients(call)
    )


def _reduces_by_hand(trace: Trace) -> bool:
    return any(part.name == "grad" for call in trace.find(is_collective, Op.CALL) for part in walk(call))
