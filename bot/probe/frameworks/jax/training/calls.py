"""Follows the first calls of a function that trains, and saves their arguments for one device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .... import arrays
from ....protocol import Setup, Sketches, Weight
from ....record.contents import digest
from ....record.summary import is_repeated
from ....training.session import Session
from .function import Copies, Function
from .leaves import Result, SavedCall, SavedLeaf, is_here, leaves_of, like


class Calls:
    def __init__(self, session: Session, function: Function) -> None:
        self.session, self.function, self.number = session, function, 0
        self._hosts = session.instruments.job.hosts
        self._results: list[Result] = []
        self._setup, self._epsilon = Setup(weights={}), 2.0**-23
        # The last call's arguments and results, to know them again among the next one's arguments.
        self._last: tuple[list[Any], list[Any]] = [], []
        self._before: Copies = {}
        self._saved: list[SavedLeaf] = []
        self._data, self._elements, self._rows = "", 0, 0

    def begin(self, call: Any) -> None:
        """Reads the arguments before the call, which may donate them."""
        leaves, stacked = leaves_of(call), self.function.stacked(call)
        self._before = self.function.state(leaves, stacked)
        pairs = [*zip(leaves, stacked, strict=True)]
        if data := [_samples(*each) for each in pairs if self._is_data(*each)]:
            self._data = digest(each.tobytes() for each in data)
            self._elements = sum(each.size for each in data)
            self._rows = len(max(data, key=lambda each: each.size))
        if self.session.leaves_files and not self._setup.why:
            self._saved = [self._saved_leaf(*each) for each in pairs]
            for each in self._saved:
                self.session.write(each)
        self._last = leaves, []

    def tell_samples(self, call: Any) -> None:
        """Goes by the largest array, as labels are not unique."""
        pairs = zip(leaves_of(call), self.function.stacked(call), strict=True)
        if data := sorted((each for each in pairs if self._is_data(*each)), key=lambda each: -each[0].size):
            self.session.send_samples(self.session.digests(_samples(*each) for each in data))

    def _is_data(self, leaf: Any, is_stacked: bool) -> bool:
        # Hosts may each pass the whole batch, for `jit` to take their part of.
        is_shared = self._hosts > 1 and not is_stacked and is_here(leaf)
        is_copied = len(getattr(leaf, "addressable_shards", ())) > 1 and leaf.is_fully_replicated
        is_other = arrays.is_key(leaf) or self.function.is_state(leaf, is_stacked)
        is_held = is_here(leaf) or bool(_own_shards(leaf))
        return leaf.ndim > is_stacked and not (is_shared or is_copied or is_other) and is_held

    def _saved_leaf(self, leaf: Any, is_stacked: bool) -> SavedLeaf:
        argument, result = (
            next((n for n, each in enumerate(own) if each is leaf), None) for own in self._last
        )
        if (argument, result) != (None, None):
            return SavedLeaf(None, result, argument)
        values, sharding = arrays.to_numpy(leaf), getattr(leaf, "sharding", None)
        share = sharding.shard_shape(leaf.shape)[0] if sharding and leaf.ndim else -1
        is_split = is_stacked or (share * self.session.size,) == leaf.shape[:1]
        repeated = is_stacked and is_repeated(values, len(values))
        return SavedLeaf(
            values[:1] if repeated else values, None, None, is_split, repeated, arrays.is_key(leaf)
        )

    def end(self, call: Any, result: Any) -> bool:
        """Gives False if the function turns out not to train, or to use only one device."""
        function, session, results = self.function, self.session, leaves_of(result)
        after, tiled = function.state(results), Sketches()
        if not self.number:
            self._results = [*function.results(self._last[0], self._before, result, after)]
            is_spread = any(
                len(each.sharding.device_set) > 1 for each in results if hasattr(each, "sharding")
            )
            if not self._results or not (is_spread or session.size == 1):
                return False
            self._describe(call, results)
        if session.leaves_files and not self._setup.why:
            traced = function.traced
            tiled = self._tiled(call) if traced.is_mapped and not (self.number or traced.is_unsteady) else {}
            count = len(results[self._results[0].number]) if function.is_stacked else session.size
            session.write(
                SavedCall(
                    function.name, function.frames[-1:], count, self._results, bool(tiled), bool(traced.draws)
                )
            )
        # One device that differs from the first shows that the replicas do.
        other = next((at for each in after.values() for at, own in enumerate(each) if own != each[0]), 0)
        for device in sorted({0, other * (self._hosts == 1)}):
            step = replace(function.step(self._results, self._before, after, device), epsilon=self._epsilon)
            if not device:
                step = replace(step, data=self._data, elements=self._elements, tiled=tiled)
                step = replace(step, has_one_sample=self._rows == session.size)
            session.send(step, self._setup, session.rank + device)
        self._last, self._saved, self.number = (self._last[0], results), [], self.number + 1
        return True

    def _describe(self, call: Any, results: Sequence[Any]) -> None:
        function, traced = self.function, self.function.traced
        squares, types = function.program(call, self._last[0])
        self._epsilon = max([self._epsilon, *map(arrays.roundoff, types)])
        arguments = (each.argument for each in self._results if each.argument is not None)
        why = "its devices hold different weights" * any(len({*self._before[n]}) > 1 for n in arguments)
        if not why and traced.draws and traced.asks_for_index:
            why = "each device draws random numbers by its own index"
        leaves = {each.name: results[each.number] for each in self._results}
        self._setup = Setup(
            weights={
                name: Weight(each.shape[function.is_stacked :], "", arrays.roundoff(str(each.dtype)))
                for name, each in leaves.items()
            },
            is_steady=not traced.is_unsteady,
            is_replicated=function.has_axis or not function.is_stacked,
            peers=tuple(range(self._hosts)),
            has_test_data=not self.session.instruments.job.script,
            squares=squares,
            why=why,
            draws=traced.draws,
            rates=function.rates.first(),
            accumulated=function.rates.accumulated,
        )

    def _tiled(self, call: Any) -> Sketches:
        """Calls it once more, with the first device's part of each argument on every device."""
        import numpy

        function, new = self.function, []
        is_sharded = any(self._saved[n].is_split for n in self._before) and not function.is_stacked
        if is_sharded or not any(each.is_split for each in self._saved):
            return {}
        for saved, own in zip(self._saved, self._last[0], strict=True):
            count = own.shape[0] if function.is_stacked and saved.is_split else self.session.size
            first = saved.values[: own.shape[0] // count] if saved.is_split else None
            new.append(like(saved.values if first is None else numpy.concatenate([first] * count), own))
        with self.session.uncounted():
            return function.values(self._results, function(call, new))


def _own_shards(leaf: Any) -> list[Any]:
    """Of the devices that have the same samples, as along a model axis, only the first counts."""
    return [each.data for each in leaf.addressable_shards if not each.replica_id]


def _samples(leaf: Any, is_stacked: bool) -> Any:
    """Gives the samples that this host holds."""
    import numpy

    own = arrays.to_numpy(leaf) if is_here(leaf) else numpy.concatenate(_own_shards(leaf))
    return own.reshape(-1, *own.shape[2:]) if is_stacked else own
