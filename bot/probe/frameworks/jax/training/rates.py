"""Notes the learning rates that Optax is given. They are compiled in, so one device keeps its own."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ....patching import around
from ....training.session import STEPS
from .. import private

if TYPE_CHECKING:
    from ....instruments import Instruments


class LearningRates:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        # By the line that gives it: the test that was running, and a number or a schedule.
        self._given: dict[str, tuple[bytes, Any]] = {}
        instruments.imports.after(
            private.OPTAX_TRANSFORMS, lambda module: around(module, "scale", "scale_by_schedule")(self._note)
        )

    def _note(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        for place in self._instruments.project.stack()[-1:]:
            self._given[str(place)] = self._instruments.shared.test, next(iter((*args, *kwargs.values())), 0)
        return make(*args, **kwargs)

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
