"""Shows whether ranks agree because they communicate, or only because a test gave them all the same data."""

import sys
from dataclasses import replace

from ....protocol import BUFFERS
from .. import private
from .log import RankLog
from .span import RecordedSpan

# Well above the rounding of bfloat16, so that no result of a rank's own stays equal by chance.
_SHARE = 2**-5
# Each rank's data is smaller than that of the one before, so that their means differ too.
_BY_RANK = 0.8


def make_unequal(arguments: object, rank: int) -> None:
    """Shrinks each element of the float tensors, by a factor of its own, which no norm undoes."""
    torch = sys.modules["torch"]
    for leaf in private.TREE_LEAVES(arguments) if rank else ():
        is_data = torch.is_tensor(leaf) and not isinstance(leaf, torch.nn.Parameter)
        if is_data and leaf.is_floating_point() and leaf.is_contiguous():
            # In place, as the function may give its result that way.
            own = 1 - _SHARE * torch.arange(rank, rank + leaf.numel()).cos().view(leaf.shape) ** 2
            leaf.data.mul_(_BY_RANK**rank * own)


def send_buffers(log: RankLog, span: RecordedSpan, owner: object) -> None:
    """Sends what a module keeps after a call of its method, which is not compared between counts."""
    module = sys.modules["torch"].nn.Module
    if isinstance(owner, module) and (buffers := dict(module.named_buffers(owner))):
        with log.unobserved(span.name):
            own = replace(span, name=span.name + BUFFERS, within=[], given=[], is_comparable=False)
            log.send(own, log.read(("", buffers)))
