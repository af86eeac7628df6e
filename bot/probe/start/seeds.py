"""Gives a fork the random generators that a new interpreter would have after the same imports."""

import pickle
import random
import sys
from collections.abc import Callable

from ..frameworks import FRAMEWORKS
from ..imports import Imports

# For each module, the function whose answer shows whether its generator has been seeded.
_STATES = {"random": "getstate", "numpy.random": "get_state"} | {
    name: each.seed_query for name, each in FRAMEWORKS.items() if each.seed_query
}


class Seeds:
    def __init__(self, imports: Imports) -> None:
        self._unseeded: dict[str, bytes] = {}
        for name in _STATES:
            imports.after(name, lambda module: self._note(module.__name__))

    def before_fork(self) -> Callable[[], None]:
        """Gives a function to call in each fork, which renews the generators that nothing has seeded."""
        # Python seeds its own generator again in every fork.
        python_state = random.getstate()

        def renew() -> None:
            random.setstate(python_state)
            for name, state in self._unseeded.items():
                if _state(name) == state:
                    sys.modules[name].seed()
                    self._note(name)

        return renew

    def _note(self, name: str) -> None:
        self._unseeded[name] = _state(name)


def _state(module: str) -> bytes:
    return pickle.dumps(getattr(sys.modules[module], _STATES[module])())
