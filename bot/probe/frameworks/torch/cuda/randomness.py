"""Gives each device its own random generator, so that seeding a GPU by rank leaves the CPU's draws alone."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ....patching import replace
from .. import private
from .devices import Devices, is_cuda

_DRAWS = re.compile(
    r"rand|dropout|bernoulli|multinomial|poisson|binomial|rrelu|gumbel|attention|dirichlet|standard_gamma"
    r"|(uniform|normal|exponential|geometric|cauchy)_?$|^(lstm|gru|rnn_)"
)


class Randomness:
    def __init__(self, torch: Any, devices: Devices, count: int) -> None:
        self._torch, self._devices = torch, devices
        self._make = torch.Generator
        self._generators: tuple[Any, ...] = ()
        self._seed: int | None = None
        self.set_count(count)

    def set_count(self, count: int) -> None:
        added = [_seeded(self._make(), self._seed) for _ in range(len(self._generators), count)]
        self._generators = self._torch.cuda.default_generators = (*self._generators, *added)[:count]

    def install(self) -> None:
        torch, real = self._torch, self._torch.Generator
        for module in (torch.cuda, torch.cuda.random):
            replace(
                module,
                manual_seed=lambda seed: self._own().manual_seed(int(seed)) and None,
                manual_seed_all=self._seed_all,
                seed=lambda: self._own().seed() and None,
                seed_all=self._seed_all,
                initial_seed=lambda: self._own().initial_seed(),
                get_rng_state=lambda device="cuda": self._own(device).get_state(),
                set_rng_state=lambda new_state, device="cuda": (
                    self._own(device).set_state(new_state) and None
                ),
                get_rng_state_all=lambda: [
                    self._own(n).get_state() for n in range(len(self._devices.visible))
                ],
                set_rng_state_all=self._restore_all,
            )

        # Megatron's tracker of random states, and its many copies, set the state through it.
        private.CUDA_LAZY_CALL.set(lambda function, **options: function())

        class Making(type):
            def __call__(cls, device: Any = "cpu") -> Any:
                return real("cpu" if is_cuda(device) else device)

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, real)

        torch.Generator = Making("Generator", (), {"__module__": "torch"})

    def draws(self, func: Any) -> bool:
        return _is_random(getattr(func, "__name__", ""))

    @contextmanager
    def on(self, index: int) -> Iterator[None]:
        """Lends the device's state to the CPU's generator, which is the one that the operation will use."""
        default, own = self._torch.default_generator, self._generators[index]
        saved = default.get_state()
        default.set_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(default.get_state())
            default.set_state(saved)

    def _own(self, device: Any = None) -> Any:
        is_current = device is None or device == "cuda"
        return self._generators[self._devices.current if is_current else self._devices.index(device)]

    def _seed_all(self, seed: int | None = None) -> None:
        self._seed = seed
        for generator in self._generators:
            _seeded(generator, seed)

    def _restore_all(self, new_states: Any) -> None:
        for generator, state in zip(self._generators, new_states, strict=False):
            generator.set_state(state)


def _seeded(generator: Any, seed: int | None) -> Any:
    generator.seed() if seed is None else generator.manual_seed(int(seed))
    return generator


@cache
def _is_random(name: str) -> bool:
    return bool(_DRAWS.search(name))
