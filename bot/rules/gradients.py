"""Tells where PyTorch's autograd goes."""

from collections.abc import Sequence

from bot.analysis.syntax import decorators
from bot.rules.flow.terms import COMPARISONS, Term

_NO_GRADIENT = {"no_grad", "inference_mode"}
# What comes out of these has no gradient.
_CUTS = {
    "detach", "data", "item", "tensor", "as_tensor", "shape", "size", "numel", "len", "long", "int", "max",
}  # fmt: skip


def differentiable(term: Term) -> Sequence[Term]:
    is_cut = term.name in _CUTS or term.name.endswith("_like") or term.is_operator(*COMPARISONS)
    return () if is_cut else term.parts


def is_without_gradients(term: Term) -> bool:
    blocks = {part.name for each in term.site.within for part in (each, *each.args[:1])}
    return not _NO_GRADIENT.isdisjoint(blocks.union(*(decorators(each.node) for each in term.site.stack)))


def is_backward(call: Term) -> bool:
    return call.name == "backward" and call.value in ("", "torch.autograd.backward")
