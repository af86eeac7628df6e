"""Names a framework's private symbols, so that one which a release has moved is noticed."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ..patching import Advice, around
from ..protocol import Capability


class Symbol:
    """`module:attribute.attribute`, in each spelling that the supported versions have."""

    def __init__(self, needed_for: Capability | None, *spellings: str, once_loaded: str = "") -> None:
        """`needed_for` is None if no pass rests on it. `once_loaded` names a module that loads later."""
        self.needed_for, self.spellings, self.once_loaded = needed_for, spellings, once_loaded
        self.module, self.name = spellings[0].partition(":")[0], str(self).rpartition(".")[2]

    def __str__(self) -> str:
        return self.spellings[0].replace(":", ".")

    def places(self) -> Iterator[tuple[Any, str]]:
        """Yields the owner and the name of each spelling that exists."""
        for spelling in self.spellings:
            module, _, path = spelling.partition(":")
            owner, (*owners, name) = sys.modules.get(module), path.split(".")
            for each in owners:
                owner = getattr(owner, each, None)
            if hasattr(owner, name) or name in getattr(owner, "__annotations__", ()):
                yield owner, name

    @property
    def is_missing(self) -> bool:
        return (not self.once_loaded or self.once_loaded in sys.modules) and not any(self.places())

    def get(self, default: Any = None) -> Any:
        return next((getattr(*place) for place in self.places()), default)

    def set(self, value: object) -> None:
        for owner, name in self.places():
            setattr(owner, name, value)

    def around(self, advice: Advice) -> Advice:
        """As `patching.around`."""
        for owner, name in self.places():
            around(owner, name)(advice)
        return advice

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.get()
        return function
