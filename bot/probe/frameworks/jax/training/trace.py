"""Notes what a function does while JAX traces it, and takes dropout and BatchNorm out of it."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ....patching import around
from ....project import is_ours
from ....protocol import Locations
from ..draws import KEY_MAKERS, NOT_DRAWS, mapped_axes
from .leaves import leaves_of

if TYPE_CHECKING:
    from ....instruments import Instruments


@dataclass
class Traced:
    """What is known of a compiled function. JAX traces it only once."""

    # The shapes of the gradients that it takes, and the project's lines that led there.
    gradients: list[tuple[int, ...]] = field(default_factory=list)
    frames: Locations = ()
    # The sizes of the named axes of `vmap` around them. Each entry may have a copy of the weights.
    batch: tuple[int, ...] = ()
    # Where each array is in its gradient, as `['dense']['bias']`.
    paths: frozenset[str] = frozenset()
    # It has code that each device runs by itself; what that code does.
    is_mapped: bool = False
    is_unsteady: bool = False
    # How many random numbers each device draws at each place.
    draws: frozenset[int] = frozenset()
    asks_for_index: bool = False
    # The last test in which it turned out not to train on several devices.
    passed_over: bytes | None = None

    def add(self, inner: Traced) -> None:
        self.gradients, self.frames = self.gradients or [*inner.gradients], self.frames or inner.frames
        self.batch = self.batch or inner.batch
        for name in ("paths", "is_mapped", "is_unsteady", "draws", "asks_for_index"):
            setattr(self, name, getattr(self, name) | getattr(inner, name))


class Tracing:
    def __init__(self, instruments: Instruments, on_gradient: Callable[[], None]) -> None:
        self._instruments, self._on_gradient = instruments, on_gradient
        # The functions that are being called, outermost first.
        self.open: list[Traced] = []
        self._batch_axes: set[object] = set()

    def install(self, jax: Any) -> None:
        around(jax, "grad", "value_and_grad")(self._differentiating)
        around(jax, "vmap")(self._batching)
        around(jax.lax, "axis_index")(self._indexing)
        known = (*KEY_MAKERS, *NOT_DRAWS)
        samplers = (name for name, each in vars(jax.random).items() if inspect.isfunction(each))
        around(jax.random, *[name for name in samplers if name not in known and name[0] != "_"])(
            self._drawing
        )
        for module in ("flax.linen", "flax.nnx"):
            self._instruments.imports.after(
                module, lambda flax: around(flax.BatchNorm, "__call__")(self._normalizing)
            )

    @property
    def _is_steady(self) -> bool:
        return bool((job := self._instruments.job.training) and job.is_steady)

    def note(self, inner: Traced) -> None:
        if self.open:
            self.open[-1].add(inner)
            if inner.gradients:
                self._on_gradient()

    def _differentiating(self, transform: Any, *args: Any, **kwargs: Any) -> Any:
        made, with_value = transform(*args, **kwargs), transform.__name__ != "grad"
        has_aux = kwargs.get("has_aux", args[2:3] == (True,))

        @functools.wraps(made)
        def differentiated(*args: Any, **kwargs: Any) -> Any:
            result = made(*args, **kwargs)
            if self.open:
                gradient = result[1] if with_value else result[0] if has_aux else result
                shapes = [tuple(each.shape) for each in leaves_of(gradient)]
                # A function that is traced again takes the same gradients again.
                self.open[-1].gradients += [each for each in shapes if each not in self.open[-1].gradients]
                tree = sys.modules["jax"].tree_util
                paths = frozenset(tree.keystr(path) for path, _ in tree.tree_flatten_with_path(gradient)[0])
                axes = mapped_axes()
                batch = tuple(size for name, size in axes.items() if name in self._batch_axes)
                self.note(Traced(shapes, self._instruments.project.stack(), batch, paths, bool(axes)))
            return result

        return differentiated

    def _batching(self, transform: Any, *args: Any, **kwargs: Any) -> Any:
        self._batch_axes.add(kwargs.get("axis_name"))
        return transform(*args, **kwargs)

    def _indexing(self, index: Any, *args: Any, **kwargs: Any) -> Any:
        self.note(Traced(asks_for_index=not is_ours(sys._getframe(2))))
        return index(*args, **kwargs)

    def _drawing(self, sample: Any, *args: Any, **kwargs: Any) -> Any:
        drawn = sample(*args, **kwargs)
        # Flax traces each initializer to check a parameter's shape. Nothing is drawn then.
        if not self.open or not mapped_axes() or "eval_shape" in _callers():
            return drawn
        if sample.__name__ != "bernoulli":
            self.note(Traced(draws=frozenset([getattr(drawn, "size", 1)])))
        elif self._is_steady:
            return sys.modules["jax"].numpy.ones_like(drawn)
        else:
            self.note(Traced(is_unsteady=True))
        return drawn

    def _normalizing(self, normalize: Any, module: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        own = getattr(module, "use_running_average", None)
        if not self.open or not mapped_axes() or next(iter(args), kwargs.get("use_running_average")) or own:
            return normalize(module, x, *args, **kwargs)
        if not self._is_steady:
            self.note(Traced(is_unsteady=True))
            return normalize(module, x, *args, **kwargs)
        # Linen refuses a setting that is given twice.
        object.__setattr__(module, "use_running_average", None)
        return normalize(module, x, **{**kwargs, "use_running_average": True})


def _callers() -> Iterator[str]:
    return (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))


def read_program(jaxpr: Any) -> tuple[frozenset[int], set[str]]:
    """Gives the sizes of the square matrices that it multiplies out, and the types that it multiplies in."""
    squares, types, left = set(), set(), [jaxpr]
    while left:
        for equation in left.pop().eqns:
            inner = (
                each
                for value in equation.params.values()
                for each in (value if type(value) is tuple else [value])
            )
            left += [each for each in inner if hasattr(each, "eqns")]
            if equation.primitive.name in ("dot_general", "conv_general_dilated"):
                types.add(str(equation.invars[0].aval.dtype))
                shape = equation.outvars[0].aval.shape
                squares |= {shape[0]} if len(shape) == 2 and shape[0] == shape[1] else set()
    return frozenset(squares), types
