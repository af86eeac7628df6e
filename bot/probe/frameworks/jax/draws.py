"""Watches JAX's random draws, which are inputs of a call that do not arrive as its arguments."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...protocol import Location
from ...record.call import SharedDraw
from . import private
from .callbacks import call_back

if TYPE_CHECKING:
    from ...record.recorder import Recorder

KEY_MAKERS = ("key", "PRNGKey", "split", "fold_in")
NOT_DRAWS = ("key_data", "key_impl", "wrap_key_data", "clone")
MAX_KEYS_PER_DEVICE = 64


@dataclass(eq=False)
class MappedDraw:
    """A draw inside `pmap` or `shard_map`."""

    place: Location
    shape: tuple[int, ...] = ()
    # How many keys `vmap` draws with at once.
    entries: int = 1
    keys: dict[int, set[tuple[int, ...]]] = field(default_factory=lambda: defaultdict(set))


class DrawWatcher:
    def __init__(self, recorder: Recorder, count: int) -> None:
        self._recorder, self._project, self._count = recorder, recorder.project, count
        self._fired: set[MappedDraw] = set()
        self._reporting = False

    def install(self, jax: Any) -> None:
        self._recorder.shared_draws, self._recorder.is_mapped = self.shared, lambda: bool(mapped_axes())
        self._recorder.watch_fills(jax.numpy)
        for name, value in list(vars(jax.random).items()):
            if inspect.isfunction(value) and not name.startswith("_") and name not in NOT_DRAWS:
                self._recorder.wrapping.replace(jax.random, name, self._sampler)

    def shared(self) -> list[SharedDraw]:
        """Gives each new draw in which all devices had the same keys."""
        if not self._reporting:
            return []
        sys.modules["jax"].effects_barrier()
        fired, self._fired = self._fired, set()
        found = [
            SharedDraw(draw.place, draw.shape, draw.entries)
            for draw in fired
            if len(draw.keys) == self._count and all(keys == draw.keys[0] for keys in draw.keys.values())
        ]
        for draw in fired:
            draw.keys.clear()
        return found

    def _sampler(self, sample: Any) -> Callable[..., Any]:
        def sampled(*args: Any, **kwargs: Any) -> Any:
            result = sample(*args, **kwargs)
            # Watching must not be what fails.
            with suppress(Exception):
                self._note(sample.__name__, [*args, *kwargs.values()], result)
            return result

        return sampled

    def _note(self, name: str, arguments: list[Any], result: Any) -> None:
        jax, axes = sys.modules["jax"], mapped_axes()
        # Flax traces each initializer to check a parameter's shape. Nothing is drawn then.
        if any(frame.f_code.co_name == "eval_shape" for frame, _ in traceback.walk_stack(None)):
            return
        # Only threefry gives the same numbers however the result is sharded.
        generator = f"{jax.config.jax_default_prng_impl} {getattr(arguments[0], 'dtype', '')}"
        by_count = self._count if axes or "rbg" in generator else ""
        seeds = [each for each in arguments if type(each) is int]
        self._recorder.note_draw(f"{name} {seeds} {getattr(result, 'shape', '')} {by_count}")
        if axes and name not in KEY_MAKERS and math.prod(axes.values()) == self._count:
            frame = next(self._project.callers())
            place = self._project.place(frame.f_code.co_filename, frame.f_lineno)
            assert place
            report = functools.partial(self._report, MappedDraw(place, tuple(result.shape)))
            # One array, which varies by device: outside `jit`, a callback on a shared value fires only once.
            device = jax.lax.axis_index(tuple(axes)).astype("uint32")
            words = jax.numpy.hstack([jax.random.key_data(arguments[0]).ravel(), device, jax.numpy.uint32(1)])
            call_back(report, words, _first_with_entries)
            self._reporting = True

    def _report(self, draw: MappedDraw, words: Any) -> None:
        *key, device, draw.entries = words.tolist()
        keys = draw.keys[device]
        if len(keys) < MAX_KEYS_PER_DEVICE:
            keys.add(tuple(key))
        self._fired.add(draw)


def _first_with_entries(batch: Any) -> Any:
    """Counts the entries in the last word. Those that have one key are meant to draw alike: they are one."""
    return batch[0].at[-1].multiply(1 + (len(batch) - 1) * (batch != batch[0]).any().astype(batch.dtype))


def mapped_axes() -> dict[Any, int]:
    """Gives the sizes of the axes of the `pmap` or `shard_map` that is being traced."""
    environment = private.AXIS_ENV.get()
    return dict(environment().axis_sizes) if environment else {}
