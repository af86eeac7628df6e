"""Reads, saves and restores the arrays of a call."""

import sys
from dataclasses import dataclass
from typing import Any

from .... import arrays
from ....protocol import Locations, Sketch
from ....record.summary import pieces
from ....training.sketch import CHUNK, sketch


@dataclass(frozen=True)
class SavedLeaf:
    """An argument of a call on several devices."""

    # Its values; or else its number among the last call's results, or among that call's arguments.
    values: Any = None
    result: int | None = None
    argument: int | None = None
    # Each device has a part of its first axis; the parts are copies; it holds random keys.
    is_split: bool = False
    is_repeated: bool = False
    is_key: bool = False


@dataclass(frozen=True)
class Result:
    """A result that has the shape of a gradient: weights, an optimizer's state, or the gradient."""

    name: str
    number: int
    # The number of the argument that it is the new value of.
    argument: int | None
    is_gradient: bool


@dataclass(frozen=True)
class SavedCall:
    """Follows the call's `SavedLeaf`s."""

    function: str
    frames: Locations
    count: int
    results: list[Result]
    has_tiled: bool
    draws: bool


def _is_number(leaf: object) -> bool:
    return type(leaf) in (bool, int, float)


def leaves_of(tree: object) -> list[Any]:
    """Gives its arrays, and its numbers as arrays: a count of steps is a number only in the first call."""
    import numpy

    leaves = sys.modules["jax"].tree.leaves(tree)
    return [
        numpy.asarray(each) if _is_number(each) else each
        for each in leaves
        if _is_number(each) or arrays.framework(each)
    ]


def with_leaves(tree: object, leaves: list[Any]) -> Any:
    new = iter(leaves)

    def replaced(leaf: object) -> object:
        if not _is_number(leaf):
            return next(new) if arrays.framework(leaf) else leaf
        # It may be a static argument.
        return value.item() if arrays.framework(value := next(new)) == "numpy" else value

    return sys.modules["jax"].tree.map(replaced, tree)


def like(values: Any, own: Any) -> Any:
    """Makes NumPy's values an argument of the same kind as `own`, on the same devices."""
    jax = sys.modules["jax"]
    if not isinstance(own, jax.Array):
        return values
    if str(own.dtype).startswith("key<"):
        values = _keys(values, own)
    return jax.device_put(values, own.sharding) if own.committed else jax.numpy.asarray(values)


def _keys(values: Any, own: Any) -> Any:
    random = sys.modules["jax"].random
    return random.wrap_key_data(values, impl=random.key_impl(own))


def copies(leaf: Any, is_stacked: bool) -> list[Any]:
    """Gives each device's copy; or the whole array alone, if it is sharded."""
    shards = getattr(leaf, "addressable_shards", ())
    if is_stacked:
        is_spread = len(shards) > 1 and not leaf.is_fully_replicated
        return [arrays.to_numpy(each.data)[0] for each in shards] if is_spread else [*arrays.to_numpy(leaf)]
    is_replicated = shards and leaf.is_fully_replicated
    return [arrays.to_numpy(each.data) for each in shards] if is_replicated else [arrays.to_numpy(leaf)]


def sketch_of(values: Any) -> Sketch:
    return sketch(pieces(values, CHUNK))


def sketches_of(leaf: Any, is_stacked: bool) -> list[Sketch]:
    import numpy

    first, *others = copies(leaf, is_stacked)
    own = sketch_of(first)
    return [own, *(own if numpy.array_equal(first, each) else sketch_of(each) for each in others)]


def is_here(leaf: Any) -> bool:
    """Whether this host holds all of it."""
    return getattr(leaf, "is_fully_addressable", True) or bool(leaf.is_fully_replicated)
