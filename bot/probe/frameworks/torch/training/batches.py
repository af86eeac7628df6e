"""Saves a loader's batches, and joins those of several ranks into one."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ....training.session import CannotRepeat
from .tensors import copy_of

# What PyTorch's losses take for "no label".
_IGNORED = -100


def loader_name(loader: Any) -> str:
    """Tells the loader that a run trains on from the others, even if it is made anew for each epoch."""
    name = type(loader.dataset).__name__
    # A dataset may have no length, or refuse to give it.
    with suppress(Exception):
        name += f" {len(loader.dataset)}"
    return name


def is_tensor(value: object) -> bool:
    return hasattr(value, "requires_grad")


def plain(batch: Any) -> Any:
    """Copies a batch into dictionaries, lists and NumPy arrays. What is none of these becomes None."""
    if is_tensor(batch):
        return copy_of(batch)
    if isinstance(batch, Mapping):
        return {key: plain(each) for key, each in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [*map(plain, batch)]
    return batch if isinstance(batch, (str, int, float)) else None


def arrays_in(batch: Any) -> list[Any]:
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list) else None
    return (
        [batch] * hasattr(batch, "shape") if parts is None else [a for each in parts for a in arrays_in(each)]
    )


class Joiner:
    def __init__(self, like: Callable[[Any, Any], Any]) -> None:
        """`like` makes a NumPy array a tensor of another's type and device."""
        self._like = like
        self.has_guessed, self.growth = False, 1.0
        self._size: int | None = None
        self._lengths: set[int] = set()

    def join(self, own: Any, parts: Sequence[Any], size: int | None) -> Any:
        """Gives a batch of the form of `own`, with the samples of the parts.

        `size` is the loader's, if its samples may not lie along the first axis.
        """
        self._size, self._lengths = size, set()
        joined = self._join(own, parts)
        self.note_lengths(self._lengths)
        return joined

    def note_lengths(self, lengths: set[int]) -> None:
        """Arrays of unlike lengths may point into each other, as offsets and the edges of graphs do."""
        self.has_guessed |= len(lengths) > 1

    def _join(self, own: Any, parts: Sequence[Any], key: object = None) -> Any:
        if is_tensor(own) and own.ndim > 1 and len(own) != self._size == own.shape[1]:
            # Time comes first, as `pad_sequence` has it by default.
            swapped = self._arrays(own.transpose(0, 1), [each.swapaxes(0, 1) for each in parts], key)
            return self._like(swapped.swapaxes(0, 1).copy(), own)
        if is_tensor(own):
            return self._like(self._arrays(own, parts, key) if own.ndim else parts[0], own)
        if isinstance(own, Mapping):
            joined: Any = copy.copy(own)
            for name in own:
                joined[name] = self._join(own[name], [each[name] for each in parts], name)
            return joined
        if not isinstance(own, (list, tuple)):
            if own is not None and not isinstance(own, (str, int, float)):
                raise CannotRepeat(f"batches that hold a `{type(own).__name__}` cannot be joined")
            return own
        if all(isinstance(each, (str, int, float)) for each in own):
            items = [item for each in parts for item in each]
        else:
            items = [self._join(each, others) for each, *others in zip(own, *parts, strict=True)]
        return type(own)(*items) if hasattr(own, "_fields") else type(own)(items)

    def _arrays(self, own: Any, parts: Sequence[Any], key: object) -> Any:
        import numpy

        shapes = {each.shape[1:] for each in parts}
        if len(shapes) > 1:
            # Each rank has padded to its own longest sample.
            self.has_guessed, most = True, numpy.max([*shapes], axis=0)
            is_label = "label" in str(key) or any((each == _IGNORED).any() for each in parts)
            widths = ([(0, 0), *((0, more) for more in most - each.shape[1:])] for each in parts)
            parts = [
                numpy.pad(each, width, constant_values=_IGNORED * is_label)
                for each, width in zip(parts, widths, strict=True)
            ]
        elif own.ndim > 1 and (ways := own.shape[1] // parts[0].shape[1]) > 1 and not len(parts) % ways:
            # Neighbours may hold the pieces of one sequence.
            self.has_guessed = True
            parts = [numpy.concatenate(parts[at : at + ways], 1) for at in range(0, len(parts), ways)]
        joined = numpy.concatenate(parts)
        self._lengths.add(len(joined))
        # Samples that are packed into one row may be expected in one.
        self.has_guessed |= len(own) == 1 < (self._size or 1)
        self.growth = max(self.growth, len(joined) / len(own))
        return joined
