"""Follows the first calls of a function that trains: on several devices, and on one that repeats them."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .... import arrays, names
from ....protocol import Locations, Setup, Sketch, Sketches, Step, Weight
from ....record.contents import digest
from ....record.summary import is_repeated
from ....training.session import CannotRepeat, Session
from ....training.sketch import SUMS, row_digests
from .leaves import Result, SavedCall, SavedLeaf, copies, leaves_of, like, sketch_of, with_leaves
from .trace import Traced, read_program

_ZEROS = Sketch((0.0,) * SUMS, 0)
# Words in the names of results that are meant to add up over the devices, and of Adam's two averages.
_COUNTERS = {
    "count",
    "counts",
    "sum",
    "summed",
    "total",
    "metric",
    "metrics",
    "normalizer",
    "stats",
    "confusion",
}
_FIRST_MOMENTS, _SECOND_MOMENTS = {"mu", "trace", "momentum", "grad", "grads"}, {"nu"}


@dataclass(frozen=True)
class Function:
    """A compiled function, as it is called in one place."""

    compiled: Any
    traced: Traced
    name: str
    frames: Locations
    # For `pmap`: its arguments and results have an entry for each device; it names their axis.
    is_stacked: bool
    has_axis: bool
    # Gives, for each array among the arguments, whether it has such entries.
    stacked: Callable[[Any], list[bool]]

    def __call__(self, call: Any) -> Any:
        return self.compiled(*call[0], **call[1])


class Calls:
    def __init__(self, session: Session, function: Function) -> None:
        self.session, self.function, self.number = session, function, 0
        self._results: list[Result] = []
        self._setup, self._epsilon = Setup(weights={}), 2.0**-23
        # The last call's arrays, to know them again among the next one's arguments.
        self._last: tuple[list[Any], list[Any]] = [], []
        self._before: dict[int, list[Sketch]] = {}
        self._saved: list[SavedLeaf] = []
        self._data: list[Any] = []

    def begin(self, call: Any) -> None:
        """Reads the arguments before the call, which may donate them."""
        leaves, stacked = leaves_of(call), self.function.stacked(call)
        state = [self._is_state(leaf, flag) for leaf, flag in zip(leaves, stacked, strict=True)]
        self._before = {
            n: _sketches(leaves[n], stacked[n])
            for n in range(len(leaves))
            if state[n] and _is_here(leaves[n])
        }
        self._data = [each for each, flag in zip(leaves, state, strict=True) if not flag and _is_batch(each)]
        self._data = [_own_part(each) for each in self._data]
        if self.session.leaves_files and not self._setup.why:
            self._saved = [*map(self._saved_leaf, leaves, stacked, state)]
            for each in self._saved:
                self.session.write(each)
        self._last = leaves, []

    def _is_state(self, leaf: Any, is_stacked: bool) -> bool:
        shape = tuple(leaf.shape[is_stacked:])
        return "float" in str(leaf.dtype) and math.prod(shape) > 1 and shape in self.function.traced.gradients

    def _saved_leaf(self, leaf: Any, is_stacked: bool, is_state: bool) -> SavedLeaf:
        for source, known in zip(("argument", "result"), self._last, strict=True):
            if (at := next((n for n, each in enumerate(known) if each is leaf), None)) is not None:
                return replace(SavedLeaf(), **{source: at})  # type: ignore[arg-type]
        values, sharding = arrays.to_numpy(leaf), getattr(leaf, "sharding", None)
        count = len(values) if is_stacked else self.session.size
        is_split = is_stacked or bool(
            sharding and leaf.ndim and sharding.shard_shape(leaf.shape)[0] * count == leaf.shape[0]
        )
        repeated = is_stacked and is_repeated(values, count)
        return SavedLeaf(
            values[:1] if repeated else values, None, None, is_split, repeated, arrays.is_key(leaf)
        )

    def end(self, call: Any, result: Any) -> bool:
        """Gives False if the function turns out not to train."""
        function, results, traced = self.function, leaves_of(result), self.function.traced
        after = {
            n: _sketches(each, function.is_stacked)
            for n, each in enumerate(results)
            if self._is_state(each, function.is_stacked) and _is_here(each)
        }
        if not self.number:
            self._results = [
                *_results(result, leaves_of(call), self._before, after, traced, function.is_stacked)
            ]
            if not self._results:
                return False
            self._describe(call, results)
        tiled: Sketches = {}
        if self.session.leaves_files and not self._setup.why:
            tiled = (
                self._tiled(call) if traced.is_mapped and not self.number and not traced.is_unsteady else {}
            )
            count = len(results[self._results[0].number]) if function.is_stacked else self.session.size
            self.session.write(
                SavedCall(
                    function.name, function.frames[-1:], count, self._results, bool(tiled), traced.draws
                )
            )
        # One device that differs from the first shows that the replicas do.
        other = next((at for each in after.values() for at, own in enumerate(each) if own != each[0]), None)
        for device in (0, other) if other and self.session.instruments.job.hosts == 1 else (0,):
            step = self._step(self._before, after, device, tiled)
            self.session.send(step, self._setup, self.session.rank + device)
        self._last, self._saved, self.number = (self._last[0], results), [], self.number + 1
        return True

    def _describe(self, call: Any, results: Sequence[Any]) -> None:
        function, traced = self.function, self.function.traced
        squares, types = _program(function, call)
        self._epsilon = max([2.0**-23, *map(arrays.roundoff, types)])
        arguments = (each.argument for each in self._results if each.argument is not None)
        why = "its devices hold different weights" * any(len({*self._before[n]}) > 1 for n in arguments)
        if not why and traced.draws and traced.asks_for_index:
            why = "each device draws random numbers by its own index"
        self._setup = Setup(
            weights={
                each.name: Weight(
                    results[each.number].shape[function.is_stacked :],
                    "",
                    arrays.roundoff(str(results[each.number].dtype)),
                )
                for each in self._results
            },
            is_steady=not traced.is_unsteady,
            is_replicated=function.has_axis or not function.is_stacked,
            peers=tuple(range(self.session.instruments.job.hosts)),
            has_test_data=not self.session.instruments.job.script,
            squares=squares,
            why=why,
            draws=traced.draws,
        )

    def _tiled(self, call: Any) -> Sketches:
        """Calls it once more, with the first device's part of each argument on every device."""
        import numpy

        leaves, new = leaves_of(call), []
        is_sharded = any(self._saved[n].is_split for n in self._before) and not self.function.is_stacked
        if is_sharded or not any(each.is_split for each in self._saved):
            return {}
        for saved, own in zip(self._saved, leaves, strict=True):
            count = own.shape[0] if self.function.is_stacked and saved.is_split else self.session.size
            first = saved.values[: own.shape[0] // count] if saved.is_split else None
            new.append(like(saved.values if first is None else numpy.concatenate([first] * count), own))
        with self.session.uncounted():
            return self._values(leaves_of(self.function(with_leaves(call, new))))

    def _values(self, results: Sequence[Any]) -> Sketches:
        stacked = self.function.is_stacked
        return {each.name: sketch_of(copies(results[each.number], stacked)[0]) for each in self._results}

    def _step(
        self, before: dict[int, list[Sketch]], after: dict[int, list[Sketch]], device: int, tiled: Sketches
    ) -> Step:
        def on_device(sketches: list[Sketch]) -> Sketch:
            return sketches[min(device, len(sketches) - 1)]

        results, traced = self._results, self.function.traced
        new = {each.name: on_device(after[each.number]) for each in results}
        return Step(
            frames=traced.frames,
            forward=self.function.frames,
            is_adaptive=len(after) >= 3 * sum(math.prod(each) > 1 for each in {*traced.gradients})
            and any(each.is_gradient and each.argument is not None for each in results),
            epsilon=self._epsilon,
            data=digest(each.tobytes() for each in self._data) if self._data and not device else "",
            rows=row_digests(self._data[0].reshape(-1, *self._data[0].shape[1 + self.function.is_stacked :]))
            if self._data and not self.number
            else frozenset(),
            before={
                each.name: _ZEROS if each.argument is None else on_device(before[each.argument])
                for each in results
            },
            gradient={each.name: new[each.name] for each in results if each.is_gradient},
            after=new,
            tiled=tiled,
        )


class Repeat(Calls):
    def run(self, call: Any, records: Iterator[Any]) -> None:
        """Makes all the saved calls, each from the results of the last."""
        saved: list[SavedLeaf] = []
        own, stacked = leaves_of(call), self.function.stacked(call)
        for record in records:
            if isinstance(record, SavedLeaf):
                saved.append(record)
                continue
            if len(saved) != len(own):
                raise CannotRepeat("on one device the function takes other arguments")
            self._results = record.results
            tiled = self._first_part(call, saved, record.count) if record.has_tiled else {}
            self._repeat(call, saved, stacked, record, tiled)
            if record.draws:
                return
            saved = []

    def _first_part(self, call: Any, saved: Sequence[SavedLeaf], count: int) -> Sketches:
        parts = (
            each.values[: max(1, len(each.values) // count)] if each.is_split else each.values
            for each in saved
        )
        return self._values(leaves_of(self.function(with_leaves(call, self._arguments([*parts], call)))))

    def _arguments(self, values: Sequence[Any], call: Any) -> list[Any]:
        import numpy

        def nudged(each: Any) -> Any:
            is_due = self.session.job.is_nudged and "float" in str(each.dtype)
            return (
                numpy.nextafter(each, each * numpy.random.uniform(0, 2, each.shape).astype(each.dtype))
                if is_due
                else each
            )

        return [
            each if each is None else like(nudged(each), own)
            for each, own in zip(values, leaves_of(call), strict=True)
        ]

    def _repeat(
        self,
        call: Any,
        saved: Sequence[SavedLeaf],
        stacked: Sequence[bool],
        record: SavedCall,
        tiled: Sketches,
    ) -> None:
        own, (arguments, results) = leaves_of(call), self._last
        sizes = {
            each.values.shape[1:2]
            for each in saved
            if each.is_split and not (each.is_repeated or each.is_key)
        }
        values = [self._joined(*each, sizes, record) for each in zip(saved, own, stacked, strict=True)]
        grown = (
            new.size / old.size
            for new, old in zip(values, own, strict=True)
            if new is not None and not arrays.is_key(old) and old.size
        )
        growth = max([self._setup.growth, *grown])
        leaves = [
            results[each.result]
            if each.result is not None
            else arguments[each.argument]
            if each.argument is not None
            else new
            for each, new in zip(saved, self._arguments(values, call), strict=True)
        ]
        numbers = (each.argument for each in self._results if each.argument is not None)
        before = {n: _sketches(leaves[n], stacked[n]) for n in numbers}
        new = with_leaves(call, leaves)
        squares = self._setup.squares if self.number else _program(self.function, new)[0]
        results = leaves_of(self.function(new))
        after = {
            each.number: _sketches(results[each.number], self.function.is_stacked) for each in self._results
        }
        self._setup = Setup(weights={}, squares=squares, joined=record.count, growth=growth)
        self.session.send(self._step(before, after, 0, tiled), self._setup)
        self._last, self.number = (leaves, results), self.number + 1

    def _joined(
        self, saved: SavedLeaf, own: Any, is_stacked: bool, sizes: set[Any], record: SavedCall
    ) -> Any:
        import numpy

        values = saved.values
        if values is None:
            return None
        if saved.is_key:
            return values[: len(own)] if own.ndim and values.shape[0] > own.shape[0] else values
        # With other random numbers than the devices had, only the first one's part can be compared.
        if not is_stacked or values.ndim < 2 or record.draws:
            return values[:1] if is_stacked else values
        if saved.is_repeated:
            if (
                values.shape[1:2] not in sizes
                or self._is_state(own, True)
                or values.shape[1:] in self.function.traced.gradients
            ):
                return values
            values = numpy.concatenate([values] * record.count)
        return values.reshape(1, -1, *values.shape[2:])


def _is_here(leaf: Any) -> bool:
    return getattr(leaf, "is_fully_addressable", True) or bool(leaf.is_fully_replicated)


def _is_batch(leaf: Any) -> bool:
    is_copied = len(getattr(leaf, "addressable_shards", ())) > 1 and leaf.is_fully_replicated
    return leaf.ndim > 0 and leaf.size > 4 and not arrays.is_key(leaf) and not is_copied


def _own_part(leaf: Any) -> Any:
    """Gives what this host holds of it."""
    import numpy

    return (
        arrays.to_numpy(leaf)
        if _is_here(leaf)
        else numpy.concatenate([each.data for each in leaf.addressable_shards])
    )


def _sketches(leaf: Any, is_stacked: bool) -> list[Sketch]:
    import numpy

    first, *others = copies(leaf, is_stacked)
    own = sketch_of(first)
    return [own, *(own if numpy.array_equal(first, each) else sketch_of(each) for each in others)]


def _program(function: Function, call: Any) -> tuple[frozenset[int], set[str]]:
    """Traces it, which reads no values and so works on donated arguments too."""
    jax, leaves = sys.modules["jax"], leaves_of(call)
    traced = [at for at, each in enumerate(leaves) if isinstance(each, jax.Array) or each.ndim]

    def called(*tracers: Any) -> list[Any]:
        new = dict(zip(traced, tracers, strict=True))
        return leaves_of(function(with_leaves(call, [new.get(*each) for each in enumerate(leaves)])))

    return read_program(jax.make_jaxpr(called)(*(leaves[at] for at in traced)))


def _results(
    result: Any,
    arguments: Sequence[Any],
    before: dict[int, list[Sketch]],
    after: dict[int, list[Sketch]],
    traced: Traced,
    is_stacked: bool,
) -> Iterator[Result]:
    """Takes the nth result of a shape for the new value of the nth argument of that shape."""
    tree = sys.modules["jax"].tree_util
    named = [
        (tree.keystr(path), leaf) for path, leaf in tree.tree_flatten_with_path(result)[0] if leaves_of(leaf)
    ]
    waiting = defaultdict(list)
    for number in before:
        waiting[arguments[number].shape].append(number)
    zeros = Counter(arguments[number].shape for number, each in before.items() if not each[0].norm)
    for number in after:
        name, leaf = named[number]
        argument, words = next(iter(waiting[leaf.shape]), None), {*names.words(name)}
        del waiting[leaf.shape][:1]
        # Averages of gradients begin as zeros, and so may a bias.
        is_average = argument is not None and not before[argument][0].norm
        is_average &= (
            zeros[leaf.shape]
            < sum(each.shape == leaf.shape for n, each in enumerate(arguments) if n in before)
            and leaf.ndim - is_stacked > 1
        )
        is_square = bool(words & _SECOND_MOMENTS) or (is_average and copies(leaf, is_stacked)[0].min() >= 0)
        if not is_square and words.isdisjoint(_COUNTERS):
            yield Result(
                f"result{name}",
                number,
                argument,
                is_average or argument is None or bool(words & _FIRST_MOMENTS),
            )
