"""A compiled function that trains, and which of its results are the new state."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .... import names
from ....protocol import Locations, Sketch, Sketches, Step
from ....training.sketch import SUMS
from .leaves import Result, copies, is_here, leaves_of, sketch_of, sketches_of, with_leaves
from .rates import LearningRates
from .trace import Traced, read_program

# By a leaf's number, each device's copy.
Copies = Mapping[int, Sequence[Sketch]]
_ZEROS = Sketch((0.0,) * SUMS, 0)
# Words in the names of results that are meant to add up over the devices, and of Adam's two averages.
_COUNTERS = {"count", "counts", "sum", "summed", "total", "metric", "metrics", "normalizer", "stats"}
_FIRST_MOMENTS, _SECOND_MOMENT = {"mu", "trace", "momentum", "grad", "grads"}, "nu"


@dataclass(frozen=True)
class Function:
    compiled: Any
    traced: Traced
    name: str
    # The project's lines that call it.
    frames: Locations
    # For `pmap`: its results have an entry for each device; it names their axis.
    is_stacked: bool
    has_axis: bool
    # Gives, for each leaf of a call's arguments, whether it has such entries.
    stacked: Callable[[Any], list[bool]]
    rates: LearningRates

    def __call__(self, call: Any, leaves: list[Any]) -> list[Any]:
        """Makes the call with other leaves, and gives those of its result."""
        args, kwargs = with_leaves(call, leaves)
        return leaves_of(self.compiled(*args, **kwargs))

    def is_state(self, leaf: Any, is_stacked: bool) -> bool:
        shape, batch = tuple(leaf.shape[is_stacked:]), self.traced.batch
        if shape[: len(batch)] == batch and shape[len(batch) :] in self.traced.gradients:
            shape = shape[len(batch) :]
        return "float" in str(leaf.dtype) and math.prod(shape) > 1 and shape in self.traced.gradients

    def state(self, leaves: Sequence[Any], stacked: Sequence[bool] = ()) -> Copies:
        """Reads the leaves that have a gradient's shape. Without `stacked` they are results."""
        flags = stacked or [self.is_stacked] * len(leaves)
        pairs = enumerate(zip(leaves, flags, strict=True))
        return {n: sketches_of(*pair) for n, pair in pairs if self.is_state(*pair) and is_here(pair[0])}

    def values(self, results: Sequence[Result], leaves: Sequence[Any]) -> Sketches:
        return {each.name: sketch_of(copies(leaves[each.number], self.is_stacked)[0]) for each in results}

    def program(self, call: Any, leaves: list[Any]) -> tuple[frozenset[int], set[str]]:
        """Traces it, which reads no values and so works on donated arguments too."""
        jax = sys.modules["jax"]
        traced = [at for at, each in enumerate(leaves) if isinstance(each, jax.Array) or each.ndim]

        def called(*tracers: Any) -> list[Any]:
            new = dict(zip(traced, tracers, strict=True))
            return self(call, [new.get(*each) for each in enumerate(leaves)])

        return read_program(jax.make_jaxpr(called)(*(leaves[at] for at in traced)))

    def results(
        self, arguments: Sequence[Any], before: Copies, result: Any, after: Copies
    ) -> Iterator[Result]:
        """Takes the nth result of a shape for the new value of the nth argument of that shape."""
        tree, waiting = sys.modules["jax"].tree_util, defaultdict(list)
        named = [pair for pair in tree.tree_flatten_with_path(result)[0] if leaves_of(pair[1])]
        for number in before:
            waiting[arguments[number].shape].append(number)
        # An optimizer's state has the form of the weights. Other arrays may only happen to have their shape.
        alike = {
            n for n in after if tree.keystr(named[n][0]).endswith(tuple(self.traced.paths))
        } or after.keys()
        for number in after:
            name, leaf = tree.keystr(named[number][0]), named[number][1]
            argument, words = (
                waiting[leaf.shape].pop(0) if waiting[leaf.shape] else None,
                {*names.words(name)},
            )
            own = after[number][0]
            if argument is not None and math.dist(own.sums, before[argument][0].sums) > math.hypot(*own.sums):
                # It is nearer to zero than to that argument, so it is the gradient itself.
                argument = None
            if argument is None and len({*after[number]}) > 1:
                continue
            # NNX gives no names. Averages of gradients begin as zeros, which a matrix seldom does.
            is_average = (
                argument is not None and not before[argument][0].norm and leaf.ndim > 1 + self.is_stacked
            )
            is_square = _SECOND_MOMENT in words or (
                is_average and copies(leaf, self.is_stacked)[0].min() >= 0
            )
            if number in alike and not is_square and words.isdisjoint(_COUNTERS):
                is_gradient = is_average or argument is None or not words.isdisjoint(_FIRST_MOMENTS)
                yield Result(f"result{name}", number, argument, is_gradient)

    def step(self, results: Sequence[Result], before: Copies, after: Copies, device: int = 0) -> Step:
        def own(state: Copies, number: int | None) -> Sketch:
            return _ZEROS if number is None else state[number][min(device, len(state[number]) - 1)]

        new = {each.name: own(after, each.number) for each in results}
        return Step(
            frames=self.traced.frames,
            forward=self.frames,
            # Adam keeps two arrays for each of the weights'.
            is_adaptive=len(before) > 2 * sum(math.prod(each) > 1 for each in self.traced.gradients),
            epsilon=0,
            before={each.name: own(before, each.argument) for each in results},
            gradient={each.name: new[each.name] for each in results if each.is_gradient},
            after=new,
        )
