"""Decides who is shown the simulated devices: the project and its libraries, but not PyTorch's own code."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ....project import is_ours, module_of
from .. import private

# PyTorch's launchers and test helpers choose devices as a project does. The last two save random states.
_SHOWN = (
    private.TEST_HELPERS,
    "torch.distributed.run",
    "torch.distributed.launch",
    "torch.utils.checkpoint",
    "torch.random",
)


def is_torch(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] == "torch"


def sees_cuda(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    # Checkpointing compares the devices of tensors that an operation saves, before these are marked.
    is_shown = module_of(frame).startswith(_SHOWN) and name != private.SAVED_METADATA
    return not is_torch(frame) or is_shown or name in private.ASKING_FOR_CUDA


def is_called_directly() -> bool:
    """Whether the collective under way is the project's or a library's, and none of PyTorch's own making."""
    frame = sys._getframe()
    while frame.f_back and (is_ours(frame) or module_of(frame) in private.COLLECTIVE_MODULES):
        frame = frame.f_back
    return sees_cuda(frame)


def answer_by_caller(owner: Any, name: str, shown: Callable[..., object], truth: object) -> None:
    """Replaces a query with one that answers `truth` to PyTorch's own code."""
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def answer(*args: Any, **kwargs: Any) -> object:
            return shown(*args, **kwargs) if sees_cuda(sys._getframe(1)) else truth

        setattr(owner, name, answer)
