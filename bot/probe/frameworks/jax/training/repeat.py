"""On one device: makes the calls that several devices made, each from the results of the last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .... import arrays
from ....protocol import Setup, Sketches
from ....training.session import CannotRepeat, Session
from .function import Function
from .leaves import SavedCall, SavedLeaf, leaves_of, like


class Repeat:
    def __init__(self, session: Session, function: Function, call: Any) -> None:
        """`call` is the project's own first call, whose leaves are replaced."""
        self.session, self.function, self._call = session, function, call
        self._own, self._stacked = leaves_of(call), function.stacked(call)
        self._setup: Setup | None = None
        self._last: tuple[list[Any], list[Any]] = [], []

    def run(self, records: Iterator[Any]) -> None:
        saved: list[SavedLeaf] = []
        for record in records:
            if isinstance(record, SavedLeaf):
                saved.append(record)
                continue
            if len(saved) != len(self._own):
                raise CannotRepeat("on one device the function takes other arguments")
            self._repeat(saved, record, self._first_part(saved, record) if record.has_tiled else {})
            if record.draws:
                return
            saved = []

    def _first_part(self, saved: Sequence[SavedLeaf], record: SavedCall) -> Sketches:
        parts = [
            each.values[: len(each.values) // record.count or 1] if each.is_split else each.values
            for each in saved
        ]
        return self.function.values(record.results, self.function(self._call, self._arguments(parts)))

    def _arguments(self, values: Sequence[Any]) -> list[Any]:
        values = [*map(_nudged, values)] if self.session.job.is_nudged else values
        return [
            each if each is None else like(each, own) for each, own in zip(values, self._own, strict=True)
        ]

    def _repeat(self, saved: Sequence[SavedLeaf], record: SavedCall, tiled: Sketches) -> None:
        function, (arguments, results) = self.function, self._last
        sizes = {
            (each.values.shape[1:2], own.shape[1:2])
            for each, own in zip(saved, self._own, strict=True)
            if each.is_split and not (each.is_repeated or each.is_key)
        }
        parts = [*zip(saved, self._own, self._stacked, strict=True)]
        # With a key for each row of the global batch, one device can draw just what several did.
        joined = replace(record, draws=False) if any(_has_row_keys(*each) for each in parts) else record
        values = [self._joined(*each, sizes, joined) for each in parts]
        if self.session.job.is_nudged and not record.draws:
            values = [*map(_reordered, values, saved, self._own, self._stacked)]
        leaves = self._arguments(values)
        for at, each in enumerate(saved):
            if each.values is None:
                leaves[at] = (
                    results[each.result] if each.result is not None else arguments[each.argument or 0]
                )
        if not self._setup:
            pairs = zip(leaves, self._own, strict=True)
            growth = max(
                (new.size / own.size for new, own in pairs if own.size and not arrays.is_key(own)), default=1
            )
            squares = function.program(self._call, leaves)[0]
            self._setup = Setup(
                weights={},
                squares=squares,
                draws=function.traced.draws,
                joined=record.count,
                growth=growth,
                rates=function.rates.first(),
                accumulated=function.rates.accumulated,
            )
        before, results = function.state(leaves, self._stacked), function(self._call, leaves)
        self.session.send(
            replace(function.step(record.results, before, function.state(results)), tiled=tiled), self._setup
        )
        self._last = leaves, results

    def _joined(
        self, saved: SavedLeaf, own: Any, is_stacked: bool, sizes: set[Any], record: SavedCall
    ) -> Any:
        """`sizes` are those of the batches that the devices got, each with that of our own batch."""
        import numpy

        if (values := saved.values) is None:
            return None
        if saved.is_key and not _has_row_keys(saved, own, is_stacked):
            return values[: len(own)] if own.ndim and len(values) > len(own) else values
        # With other random numbers than the devices had, only the first one's part can be compared.
        if not is_stacked or values.ndim < 2 or record.draws:
            return values[:1] if is_stacked else values
        if saved.is_repeated:
            if (values.shape[1:2], own.shape[1:2]) not in sizes or self.function.is_state(values, True):
                return values
            values = numpy.concatenate([values] * record.count)
        return values.reshape(1, -1, *values.shape[2:])


def _has_row_keys(saved: SavedLeaf, own: Any, is_stacked: bool) -> bool:
    values = saved.values
    if values is None or not is_stacked or values.ndim < 3 or values.dtype != "uint32":
        return False
    return bool(own.shape[:2] == (1, len(values) * values.shape[1]))


def _reordered(values: Any, saved: SavedLeaf, own: Any, is_stacked: bool) -> Any:
    """Shuffles the rows of a joined batch. If that matters they are no samples, but times, views or nodes.

    A global array of a fixed size was not joined, and may be a sequence that the devices rightly share out.
    """
    import numpy

    axis, unjoined = (1, saved.values) if is_stacked else (0, own)
    if values is None or saved.is_key or values.shape[axis:][:1] == unjoined.shape[axis:][:1]:
        return values
    return values.take(numpy.random.RandomState(0).permutation(values.shape[axis]), axis)


def _nudged(values: Any) -> Any:
    import numpy

    if values is None or "float" not in str(values.dtype) or not values.ndim:
        return values
    return numpy.nextafter(values, values * numpy.random.uniform(0, 2, values.shape).astype(values.dtype))
