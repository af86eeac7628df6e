"""Wraps what `jit`, `pmap` and `shard_map` return, to see the arrays of the calls that take gradients."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from types import FrameType
from typing import TYPE_CHECKING, Any

from .... import arrays
from ....patching import around
from ....project import module_of, past_ours
from ....protocol import Setup
from ....record.wrapping import WatchedJit
from ....start.handover import HOST_VARIABLE
from ....training.session import CannotRepeat, Session
from .calls import Calls
from .function import Function
from .leaves import SavedCall, leaves_of
from .rates import LearningRates
from .repeat import Repeat
from .trace import Traced, Tracing

if TYPE_CHECKING:
    from ....instruments import Instruments

# These libraries compile a project's training step for it.
_WRAPPERS = ("flax.nnx", "equinox")


class TrainingHooks:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments, self._tracing = instruments, Tracing(instruments, self._on_gradient)
        self._test, self._is_off, self._is_busy = b"", False, False
        self._rates = LearningRates(instruments, self._on_update)
        self._calls: Calls | None = None
        self._repeating: Session | None = None
        # What reads the outermost call's arguments, while it is not known whether that call trains.
        self._begin: Callable[[], None] | None = None

    def install(self, jax: Any) -> None:
        self._tracing.install(jax)
        around(jax, "jit", "pmap", "shard_map")(self._transforming)

    def _transforming(self, transform: Any, *args: Any, **kwargs: Any) -> Any:
        made, frame = transform(*args, **kwargs), past_ours(sys._getframe(1))
        is_own = self._instruments.project.path(frame.f_code.co_filename)
        # The recorder knows a compiled function by this wrapper, as `pmap` and `shard_map` give plain ones.
        job = self._instruments.job
        is_needed = job.training or job.record or job.hosts > 1 or "optax" not in sys.modules
        if not (is_needed and (is_own or module_of(frame).startswith(_WRAPPERS))):
            return made
        options = dict(zip(("fun", "axis_name"), args, strict=False), **kwargs)
        if not options.keys() & {"fun", "f"}:
            return lambda function: self._watched(made(function), transform.__name__, options)
        return self._watched(made, transform.__name__, options)

    def _watched(self, compiled: Any, kind: str, options: dict[str, Any]) -> WatchedJit:
        traced, is_pmap = Traced(is_mapped=kind != "jit"), kind == "pmap"
        stacked = partial(_stacked, options if is_pmap else {"in_axes": None}, is_pmap)
        name, has_axis = getattr(compiled, "__name__", ""), bool(is_pmap and options.get("axis_name"))
        is_stacked = is_pmap and options.get("out_axes", 0) is not None

        def call(args: Any, kwargs: dict[str, Any]) -> Any:
            if self._is_busy or self._tracing.open or arrays.is_tracing():
                return self._traced(compiled, traced, args, kwargs)
            if (test := self._instruments.shared.test) != self._test:
                self._test, self._is_off, self._calls, self._repeating = test, False, None, None
            is_off = self._is_off or not self._instruments.job.training
            if is_off or (self._calls and self._calls.function.traced is not traced):
                result = self._traced(compiled, traced, args, kwargs)
                self._count(traced, name)
                return result
            return self._outermost(
                Function(compiled, traced, name, (), is_stacked, has_axis, stacked, self._rates),
                (args, kwargs),
            )

        return WatchedJit(compiled, call)

    def _traced(self, compiled: Any, traced: Traced, args: Any, kwargs: dict[str, Any]) -> Any:
        self._tracing.open.append(traced)
        try:
            return compiled(*args, **kwargs)
        finally:
            self._tracing.open.pop()
            self._tracing.note(traced)

    def _on_update(self, rate: float) -> None:
        if self._calls:
            self._calls.session.send(None, None, rate=rate)

    def _on_gradient(self) -> None:
        # Only the outermost function's arguments have values, and only it knows of all that is within.
        if self._begin and len(self._tracing.open) == 1:
            begin, self._begin = self._begin, None
            begin()

    def _outermost(self, function: Function, call: Any) -> Any:
        job, progress = self._instruments.job, self._instruments.progress
        if job.training and job.training.paces is not None:
            self._guarded(lambda: self._repeat(function, call))
            return self._traced(function.compiled, function.traced, *call)
        frame = sys._getframe()
        self._begin = lambda: self._guarded(lambda: self._start(function, call, frame))
        if function.traced.gradients:
            self._begin()
            self._begin = None
        with progress.unstopped() if progress else nullcontext():
            try:
                result = self._traced(function.compiled, function.traced, *call)
            finally:
                self._begin = None
            if (calls := self._calls) and not self._is_off:
                self._guarded(lambda: self._end(calls, call, result))
            self._count(function.traced, function.name)
        return result

    def _count(self, traced: Traced, name: str) -> None:
        """Optax's updates are counted as they run."""
        if (progress := self._instruments.progress) and traced.gradients and "optax" not in sys.modules:
            progress.stepped(name)

    def _start(self, function: Function, call: Any, frame: FrameType) -> None:
        job = self._instruments.job
        # In a test, values that `jit` alone computes are compared between counts as they are.
        is_due = job.script or (function.traced.is_mapped and job.count > 1)
        if not self._calls and is_due and function.traced.passed_over != self._test:
            self._calls = Calls(self._session(), self._placed(function, frame))
        if self._calls and self._calls.number < self._calls.session.steps:
            # JAX may be tracing in this thread, where a key's data would have no values.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self._calls.begin, call).result()
        if self._calls and job.script:
            self._calls.tell_samples(call)

    def _end(self, calls: Calls, call: Any, result: Any) -> None:
        if calls.number < calls.session.steps and not calls.end(call, result):
            self._calls, calls.function.traced.passed_over = None, self._test

    def _repeat(self, function: Function, call: Any) -> None:
        session = self._session()
        ranks = session.read() if session.pace else []
        first = next((each for each in chain(*ranks) if isinstance(each, SavedCall)), None)
        self._is_off = not first
        if first and first.function == function.name and first.frames == self._placed(function).frames[-1:]:
            self._repeating = session
            # What it traces is noted, as for any call.
            self._traced(
                Repeat(session, self._placed(function), call).run, function.traced, session.read()[:1], {}
            )
            session.end()

    def _session(self) -> Session:
        return Session(self._instruments, int(os.environ.get(HOST_VARIABLE, 0)), self._instruments.job.count)

    def _placed(self, function: Function, frame: FrameType | None = None) -> Function:
        return replace(function, frames=self._instruments.project.stack(frame))

    def _guarded(self, act: Callable[[], None]) -> None:
        """Does our own work, whose errors do not reach the project."""
        self._is_busy = True
        try:
            act()
        except Exception as error:
            self._is_off = True
            if session := self._repeating or (self._calls and self._calls.session):
                session.give_up(error, Setup(weights={}))
        finally:
            self._is_busy = False


def _stacked(options: dict[str, Any], keywords: bool, call: Any) -> list[bool]:
    """Gives for each array among the arguments whether `pmap` shares out its first axis."""
    (args, kwargs), axes = call, options.get("in_axes", 0)
    axes = axes if isinstance(axes, (tuple, list)) else [axes] * len(args)
    if any(each not in (0, None) for each in (*axes, options.get("out_axes", 0))):
        raise CannotRepeat("`pmap` is given other axes than the first")
    flags = [
        axis == 0 and leaf.ndim > 0 for axis, each in zip(axes, args, strict=True) for leaf in leaves_of(each)
    ]
    return flags + [keywords] * len(leaves_of(kwargs))
