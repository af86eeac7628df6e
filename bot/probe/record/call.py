"""Collects what is sent about one call of a project function, while the call runs."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import arrays, names
from ..frameworks import FRAMEWORKS
from ..protocol import Call, CallInputs, Draw, Location, Value
from .contents import Contents, digest, generator_state
from .functions import Function
from .summary import (
    call_inputs,
    chosen,
    differs_by_device,
    is_repeated,
    summarise,
)

# Generators that a function makes for itself are out of sight, and may be one per device.
OWN_GENERATORS = frozenset({"default_rng", "RandomState", "Random", "Generator", "SeedSequence"})
# Without one of these a Python number is taken for bookkeeping, such as the rows per device.
_REDUCTIONS = {"sum", "mean", "average", "item", "float", "count_nonzero", "norm", "dot", "std", "var"}
_REDUCTIONS |= {"psum", "pmean", "pmax", "pmin"}


@dataclass(frozen=True)
class SharedDraw:
    """A draw in which all devices had the same keys: one of this shape for each entry of a `vmap`."""

    place: Location
    shape: tuple[int, ...]
    entries: int

    def as_sent(self, shares: Sequence[Sequence[tuple[int, ...]]]) -> Draw:
        shapes = {self.shape, (self.entries, *self.shape)} if self.entries > 1 else {self.shape}
        fits = frozenset(number for number, each in enumerate(shares) if shapes.intersection(each))
        return Draw(self.place, self.entries * math.prod(self.shape), fits)


class OpenCall:
    def __init__(self, function: Function, parent: OpenCall | None) -> None:
        self.function, self.parent = function, parent
        self.ran = {function, *function.traced_functions}
        self.draws: list[str] = []
        self.traced_draws = set(function.traced_draws)
        self.created: set[int] = set()
        # By size, the last NumPy array that it filled with one value.
        self._uniform: dict[int, Any] = {}
        self.shared: list[SharedDraw] = []
        # Whether it, or something that it called, took data. Only such calls are sent.
        self.wanted = self.has_data = False
        self.outputs: list[Value] = []
        self._results = 0
        self._inputs = CallInputs()
        self._roundoff, self._drops = 0.0, False
        # Of the inputs of what it calls. That stands for its own if it makes its data itself.
        self._inner_norm = 0.0
        self._adaptive = self._varied = False
        self._shares: list[list[tuple[int, ...]]] = []
        self._generators: list[tuple[Any, str | None]] = []

    @property
    def callers(self) -> list[OpenCall]:
        """The recorded calls around it, innermost first."""
        return [self.parent, *self.parent.callers] if self.parent else []

    def take_inputs(self, inputs: Contents, count: int) -> None:
        """Digests the arguments before the call, which may change or donate them."""
        self.wanted = self.has_data = any(array.size > 1 for array in inputs.data)
        self._inputs = call_inputs(inputs, count, self.has_data)
        self._roundoff, self._drops = inputs.roundoff, inputs.drops
        self._shares = [_share_shapes(array, count) for array in inputs.data]
        self._adaptive = inputs.adaptive
        self._varied = count == 1 or any(differs_by_device(array, count) for array in inputs.data)
        self._generators = [
            (each, generator_state(each)) for each in (*inputs.generators, *global_generators())
        ]

    def note_filled(self, array: Any) -> None:
        self.created.add(int(array.size))
        if arrays.framework(array) == "numpy" and _is_uniform(array):
            self._uniform[array.size] = array

    def take_outputs(self, outputs: Contents, count: int) -> None:
        import numpy

        self._roundoff = max(self._roundoff, outputs.roundoff)
        values = list(zip(outputs.labels, outputs.data, outputs.sources, strict=True))
        if any(function.names & _REDUCTIONS for function in self.ran):
            values += [
                (label, numpy.asarray(number), number)
                for label, number in outputs.numbers
                if isinstance(number, float) or abs(number) < 2**63
            ]
        # Where all devices get the same data, equal results do not show that they were reduced.
        devices = count if self._varied else None
        self._results = len(values)
        self.outputs = [
            replace(summarise(array, devices, label), shards=arrays.shards(source))
            for label, array, source in chosen(values)
        ]

    def end(self, count: int) -> None:
        """Passes on to the caller what is also true of it."""
        states = ((generator_state(each), before) for each, before in self._generators)
        self.draws += [str(after) for after, before in states if after != before]
        self._generators = []
        # An array that it went on to write into is padding or a mask for its real inputs.
        self.created -= {size for size, array in self._uniform.items() if not _is_uniform(array)}
        self._uniform = {}
        if self.function.names & OWN_GENERATORS:
            self.draws.append(f"own generator {count}")
        self.function.traced_draws |= self.traced_draws
        self.wanted |= bool(self.shared)
        if parent := self.parent:
            parent.ran |= self.ran
            parent.draws += self.draws
            parent.traced_draws |= self.traced_draws
            parent.created |= self.created
            parent.wanted |= self.wanted
            parent._adaptive |= self._adaptive
            parent._inner_norm = max(parent._inner_norm, self._inner_norm, self._inputs.norm)
            parent._roundoff = max(parent._roundoff, self._roundoff)

    def as_sent(self, parent: int | None, test_path: str, hidden: Sequence[str]) -> Call:
        function = self.function
        return Call(
            function=function.name,
            place=function.place,
            in_test=function.place.path == test_path,
            parent=parent,
            inputs=replace(self._inputs, norm=self._inputs.norm or self._inner_norm),
            hidden=digest([self.draws, sorted(self.traced_draws), hidden]),
            created=frozenset(self.created),
            outputs=tuple(self.outputs),
            epsilon=max(2.0**-23, self._roundoff, *(each.roundoff for each in self.ran)),
            ran=tuple(each.place for each in self.ran),
            shared=tuple(each.as_sent(self._shares) for each in self.shared),
            adaptive=self._adaptive or any(each.is_adaptive for each in self.ran),
            drops=self._drops or names.is_named_for_dropping(function.name),
            results=self._results,
        )


def _is_uniform(array: Any) -> bool:
    return array.dtype.kind in "biuf" and array.size > 0 and bool(array.min() == array.max())


def _share_shapes(array: Any, count: int) -> list[tuple[int, ...]]:
    """Gives the shapes of one device's share. Parameters repeated on every device are not shared out."""
    if not array.ndim or array.shape[0] % count or not array.size:
        return []
    if count > 1 and is_repeated(array, count) and array.min() != array.max():
        return []
    rest = tuple(array.shape[1:])
    return [(array.shape[0] // count, *rest), *([rest] if array.shape[0] == count else [])]


def global_generators() -> list[Any]:
    found = [
        getattr(random, "_inst", None),
        getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None),
        *(each.default_generator() for each in FRAMEWORKS.values()),
    ]
    return [generator for generator in found if generator is not None]
