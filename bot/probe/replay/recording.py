"""A call kept for replay, and where its rank and count are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import names
from ..record.functions import Function
from .arguments import ArgumentPath, Composite, Data, slots
from .fake_rank import COUNT_QUERIES, RANK_QUERIES

MAX_OFFSETS = 64
_STATE_METHODS = (("state_dict", "load_state_dict"), ("get_state", "set_state"))


@dataclass(frozen=True, eq=False)
class Recording:
    function: Function
    arguments: Composite
    # Where the rank and the count may be among the arguments.
    ranks: tuple[ArgumentPath, ...]
    counts: tuple[ArgumentPath, ...]
    # Whether the function asks the framework or the environment for them.
    asks_rank: bool
    asks_count: bool
    # The recording of a call that this one was made from.
    within: Recording | None
    # The call makes an object of this class, which is to save and load its place in the data.
    resumable: type | None = None

    @property
    def is_epoch(self) -> bool:
        return self.function.code.co_name == "__iter__"

    @property
    def identity(self) -> tuple[object, ...]:
        """What calls that replay alike have in common: all but their rank and their data."""
        rest = ((path, _outline(value)) for path, value in slots(self.arguments) if path not in self.ranks)
        return self.function, self.resumable, *rest


def recording_of(
    function: Function,
    arguments: Composite,
    words: frozenset[str],
    within: Recording | None,
    resumable: type | None = None,
) -> Recording | None:
    """Gives None if the call has no count, or is meant to drop a remainder. `words` come from its code."""
    found = dict(slots(arguments))
    named = {path: value for path, value in found.items() if isinstance(path[-1], str)}
    numbers = [path for path, value in named.items() if type(value) is int]
    asks_count = bool(words & COUNT_QUERIES)
    ranks = [path for path in numbers if names.is_rank(path[-1])]
    counts = [path for path in numbers if names.is_count(path[-1])]
    if not counts and not asks_count and (ranks or names.is_about_sharding(function.name)):
        counts = [path for path in numbers if names.is_count(path[-1], weak=True)]
    if counts and not ranks:
        ranks = [path for path in numbers if names.is_rank(path[-1], weak=True)]
    # A default of None stands for "ask the process group".
    unset = [path for path, value in named.items() if value is None]
    counts = counts or [path for path in unset if names.is_count(path[-1])]
    ranks = ranks or [path for path in unset if names.is_rank(path[-1])]
    # An autograd function's gradient has the length of what its forward pass gathered.
    if function.code.co_name == "backward" and function.code.co_varnames[:1] == ("ctx",):
        return None
    if not (counts or asks_count) or (not resumable and _drops_by_intent(function, named)):
        return None
    return Recording(
        function,
        arguments,
        tuple(ranks),
        tuple(counts),
        bool(words & RANK_QUERIES),
        asks_count,
        within,
        resumable,
    )


def state_methods(cls: type) -> tuple[str, str] | None:
    """Gives the names of the methods with which an iterable saves and loads its place."""
    return next(
        (pair for pair in _STATE_METHODS if all(hasattr(cls, each) for each in (*pair, "__iter__"))), None
    )


def has_count(arguments: Composite) -> bool:
    return any(isinstance(path[-1], str) and names.is_count(path[-1]) for path, _ in slots(arguments))


def _drops_by_intent(function: Function, named: dict[ArgumentPath, Any]) -> bool:
    if asked := {names.drops_remainder(path[-1], value) for path, value in named.items()} - {None}:
        return any(asked)
    # A sampler says what it does in the docstring of its class.
    owner = function.globals.get(function.name.removesuffix(".__iter__"))
    docs = function.doc, str(owner.__doc__) if isinstance(owner, type) else ""
    told = names.is_named_for_dropping(function.name) or any(map(names.admits_loss, docs))
    return told or any(names.declares_drop(word) for each in function.words for word in each.split())


def _outline(value: Any) -> object:
    if type(value) is dict:
        return dict, len(value)
    if not isinstance(value, Data):
        return value if isinstance(value, (int, str, type(None))) else type(value)
    # A short row of integers may be offsets, whose values matter.
    return value.kind, value.shape, tuple(value.integers) if value.shape[0] <= MAX_OFFSETS else ()
