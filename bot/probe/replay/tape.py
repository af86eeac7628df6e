"""Keeps the calls that look like sharding, to be replayed when the tests are over."""

from __future__ import annotations

import inspect
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .. import names
from ..job import Job, Project
from ..record.call import Call
from ..record.contents import TooLarge, attributes
from ..record.functions import Function, origin
from .ambient import AMBIENT_COUNTS, AMBIENT_RANKS
from .scene import Copier, Data, Node, Path, call_node, is_record, slots

MAX_TAPE_BYTES = 128 * 2**20


@dataclass(frozen=True, eq=False)
class Recording:
    function: Function
    scene: Node
    # Where the rank and the count are among the arguments. Neither may be: see `ambient`.
    ranks: tuple[Path, ...]
    counts: tuple[Path, ...]
    ambient_rank: bool
    ambient_count: bool
    # The recording of a call that this one was made from.
    within: Recording | None

    @property
    def identity(self) -> tuple[object, ...]:
        """Calls that differ only in their rank and their data replay alike."""
        return self.function, *(
            (path, _outline(value)) for path, value in slots(self.scene) if path not in self.ranks
        )


def _outline(value: Any) -> object:
    if isinstance(value, Data):
        # A short row of integers may be offsets, whose values matter.
        short = len(value.shape) == 1 and value.shape[0] <= 64
        return value.kind, value.shape, str(value.values) if short and _is_whole(value) else ""
    return value if isinstance(value, (int, str, type(None))) else type(value)


def _is_whole(data: Data) -> bool:
    return isinstance(data.values[0], int) or "int" in str(data.dtype) if len(data.values) else False


class Tape:
    def __init__(self, job: Job, project: Project) -> None:
        self._project = project
        self._wanted, self._replayed = bool(job.replay_counts), set(job.replayed)
        self.tests: dict[str, dict[Recording, None]] = defaultdict(dict)
        self._known: dict[object, Recording] = {}
        self._of_call: dict[Call, Recording] = {}
        # How objects were made, so that what the constructor derives from a count is derived again.
        self._constructed: dict[int, Node] = {}
        self._bytes = 0
        self._test = ""

    def note(self, test: str, call: Call, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if test != self._test:
            self._test, self._of_call = test, {}
        function = call.function
        constructs = function.code.co_name == "__init__"
        if not self._wanted or (test in self._replayed and not constructs):
            return
        words = self._words_near(function)
        ambient_count, ambient_rank = bool(words & AMBIENT_COUNTS), bool(words & AMBIENT_RANKS)
        given = [
            *function.code.co_varnames[: function.code.co_argcount + function.code.co_kwonlyargcount],
            *kwargs,
        ]
        held = (
            name
            for value in (*args, *kwargs.values())
            for name in self._held_names(value, 2)
            if name in words
        )
        if (
            not ambient_count
            and not self._suggests_count([*given, *held], function)
            and not self._is_known(args)
        ):
            return
        try:
            bound = inspect.signature(target).bind(*args, **kwargs)
        except TypeError:  # a decorator supplies some of the arguments
            return
        bound.apply_defaults()
        if constructs:
            self._note_construction(bound)
        elif not _is_guarded(call, test):
            scene = call_node(target, bound, self._copy(bound.arguments))
            if recording := self._recording(call, scene, ambient_rank, ambient_count):
                recording = self._known.setdefault(recording.identity, recording)
                self._of_call[call] = recording
                self.tests[test][recording] = None

    def _words_near(self, function: Function) -> frozenset[str]:
        """Its own, and those of the functions that it calls by a global name."""
        called = (
            origin(function.globals[name], self._project) for name in function.names & function.globals.keys()
        )
        return function.words.union(*(each.__code__.co_names for each in called if each))

    def _held_names(self, value: Any, depth: int) -> Iterator[str]:
        if depth and (isinstance(value, dict) or is_record(value, self._project)):
            for name, part in (value if isinstance(value, dict) else attributes(value)).items():
                if type(part) is int:
                    yield str(name)
                else:
                    yield from self._held_names(part, depth - 1)

    def _suggests_count(self, found: Iterable[str], function: Function) -> bool:
        sharding = names.is_about_sharding(function.name)
        return any(
            names.is_count(name) or names.is_rank(name) or (sharding and names.is_count(name, True))
            for name in found
        )

    def _is_known(self, args: tuple[Any, ...]) -> bool:
        return bool(args) and id(args[0]) in self._constructed

    def _copy(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._bytes > MAX_TAPE_BYTES:
            raise TooLarge(f"the calls kept for replay are past {MAX_TAPE_BYTES >> 20} MiB")
        copier = Copier(self._project, self._constructed)
        parts = copier.parts(arguments)
        self._bytes += copier.bytes
        return parts

    def _note_construction(self, bound: inspect.BoundArguments) -> None:
        (first, instance), *arguments = bound.arguments.items()
        # A subclass's constructor is called first, and is the one to repeat.
        if id(instance) in self._constructed:
            return

        cls = type(instance)

        def construct(blank: None, *args: Any, **kwargs: Any) -> object:
            return cls(*args, **kwargs)

        node = call_node(construct, bound, {first: None, **self._copy(dict(arguments))})
        # An id is reused once its object is gone. A class with slots allows no weak reference.
        with suppress(TypeError):
            weakref.finalize(instance, self._constructed.pop, id(instance), None)
            self._constructed[id(instance)] = node

    def _recording(
        self, call: Call, scene: Node, ambient_rank: bool, ambient_count: bool
    ) -> Recording | None:
        function = call.function
        found = dict(slots(scene))
        if _drops_by_intent(function, found):
            return None
        numbers = [path for path, value in found.items() if type(value) is int and isinstance(path[-1], str)]
        # A default of None stands for "ask the process group".
        unset = [path for path, value in found.items() if value is None and isinstance(path[-1], str)]
        ranks = [path for path in numbers if names.is_rank(path[-1])]
        counts = [path for path in numbers if names.is_count(path[-1])]
        if not counts and not ambient_count and (ranks or names.is_about_sharding(function.name)):
            counts = [path for path in numbers if names.is_count(path[-1], True)]
        if counts and not ranks:
            ranks = [path for path in numbers if names.is_rank(path[-1], True)]
        if not counts:
            counts = [path for path in unset if names.is_count(path[-1])]
        if not counts and not ambient_count:
            return None
        within = next((self._of_call[outer] for outer in _callers(call) if outer in self._of_call), None)
        return Recording(function, scene, tuple(ranks), tuple(counts), ambient_rank, ambient_count, within)


def _callers(call: Call) -> Iterator[Call]:
    while call.parent:
        call = call.parent
        yield call


def _is_guarded(call: Call, test: str) -> bool:
    """A caller that pads or checks may never pass this function a length that does not divide."""
    path = test.partition("::")[0]
    callers = [outer for outer in _callers(call) if outer.function.place["path"] != path]
    return any(each.minds_remainders for outer in callers for each in outer.ran if each is not call.function)


def _drops_by_intent(function: Function, found: dict[Path, Any]) -> bool:
    flags = [value for path, value in found.items() if names.declares_drop(str(path[-1]))]
    if flags:
        return any(flag is True for flag in flags)
    return names.is_named_for_dropping(function.name) or any(map(names.declares_drop, function.words))
