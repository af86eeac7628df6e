"""Notes the rates and the accumulation that Optax is given. One device keeps its own, compiled in."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ....patching import amending, around
from ....training.session import MAX_UPDATES, STEPS
from .. import private
from ..callbacks import call_back

if TYPE_CHECKING:
    from ....instruments import Instruments


class LearningRates:
    def __init__(self, instruments: Instruments, on_update: Callable[[float], None]) -> None:
        """`on_update` gets the rate of each update that a script's first schedule is asked about."""
        self._instruments, self._on_update = instruments, on_update
        self._followed: object = None
        self._updates = 0
        self._lock = threading.Lock()
        # By the line that gives it: the test that was running, and a number or a schedule.
        self._given: dict[str, tuple[bytes, Any]] = {}
        instruments.imports.after(
            private.OPTAX_TRANSFORMS, lambda module: around(module, "scale", "scale_by_schedule")(self._note)
        )
        self.accumulated = 1
        instruments.imports.after(
            private.OPTAX_ACCUMULATION,
            lambda module: amending(module.MultiSteps, "__init__")(self._note_every),
        )

    def _note_every(self, given: dict[str, Any]) -> None:
        every = given.get("every_k_schedule")
        self.accumulated = every if isinstance(every, int) else 1

    def _note(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        for place in self._instruments.project.stack()[-1:]:
            self._given[str(place)] = self._instruments.shared.test, next(iter((*args, *kwargs.values())), 0)
        if self._instruments.job.script and self._instruments.job.training and args and callable(args[0]):
            args = (partial(self._following, args[0]), *args[1:])
        return make(*args, **kwargs)

    def _following(self, schedule: Any, count: Any) -> Any:
        """Goes by Optax's own count, as a step may accumulate gradients or loop over many updates."""
        rate, self._followed = schedule(count), self._followed or schedule
        if schedule is self._followed and getattr(rate, "ndim", 0) == 0:
            jax = sys.modules["jax"]
            # A rate may be learnt, and a callback has no gradient.
            call_back(self._used, jax.lax.stop_gradient(jax.numpy.array([count, rate], "float32")))
        return rate

    def _used(self, count_and_rate: Any) -> None:
        count, rate = count_and_rate.tolist()
        # Each device calls back.
        with self._lock:
            if count == self._updates < MAX_UPDATES:
                self._updates += 1
                self._on_update(abs(rate))

    def first(self) -> dict[str, tuple[float, ...]]:
        """Gives the rates of the first steps, of the optimizers that this test or a module has made."""
        found = {}
        for place, (test, rate) in [*self._given.items()]:
            if test == self._instruments.shared.test or not any(test):
                # A rate that is computed under `jit` has no value.
                with suppress(Exception):
                    found[place] = tuple(
                        float(rate(step) if callable(rate) else rate) for step in range(STEPS)
                    )
        return found
