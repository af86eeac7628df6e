"""Keeps the calls that look like sharding, to be replayed when the tests are over."""

from __future__ import annotations

import inspect
import weakref
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..project import Project
from ..protocol import ProbeJob
from ..record.bounds import TooLargeToRecord
from ..record.call import OpenCall
from ..record.functions import Function
from .arguments import Composite, Copier, call_node, has_items
from .fake_rank import COUNT_QUERIES, RANK_QUERIES
from .recording import Recording, has_count, recording_of, state_methods
from .screening import is_guarded, may_be_share, mentions_count, words_near

MAX_QUEUE_BYTES = 128 * 2**20
# Of one class. A suite may make hundreds of samplers.
MAX_RESUMED = 4


class ReplayQueue:
    def __init__(self, job: ProbeJob, project: Project) -> None:
        self._project = project
        self._wanted, self._replayed = bool(job.replay_counts), set(job.replayed)
        # By test, in the order of the calls.
        self.tests: dict[str, dict[Recording, None]] = defaultdict(dict)
        self._noted: weakref.WeakKeyDictionary[OpenCall, Recording] = weakref.WeakKeyDictionary()
        # How objects were made, by id, so that what a constructor derives from a count is derived again.
        self._constructed: dict[int, Composite] = {}
        # What their constructors ask the framework or the environment.
        self._asked: dict[int, frozenset[str]] = {}
        # The classes whose constructors may refuse a count.
        self._refusing: set[type] = set()
        self._resumed, self._bytes = Counter[type](), 0

    def note(
        self, test: str, call: OpenCall, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Copies the arguments of a call that looks like sharding, before the call can change them."""
        function = call.function
        constructs = function.code.co_name == "__init__"
        if not self._wanted or (test in self._replayed and not constructs):
            return
        words = words_near(function, args, self._project)
        known = any(id(argument) in self._constructed for argument in args[:1])
        counted = partial(mentions_count, function, words, args, kwargs, self._project)
        if not known and not counted():
            return
        try:
            bound = inspect.signature(target).bind(*args, **kwargs)
        except TypeError:  # a decorator supplies some of the arguments
            return
        bound.apply_defaults()
        if constructs:
            # A subclass's constructor is called first, and is the one to repeat.
            if not known:
                self._note_construction(bound, words)
                self._note_resumable(test, function, args[0])
            if function.may_raise:
                self._refusing.update(map(type, args[:1]))
        elif not is_guarded(call, test.partition("::")[0]):
            within = next((self._noted[outer] for outer in call.callers if outer in self._noted), None)
            # A sampler learns its rank as it is made. To patch a count in would get round a refusal.
            is_remade = known and (
                function.code.co_name == "__iter__" or (type(args[0]) in self._refusing and counted())
            )
            asked = self._asked[id(args[0])] if is_remade else frozenset()
            arguments = call_node(target, bound, self._copy(bound.arguments, self._constructed))
            recording = recording_of(function, arguments, words | asked, within)
            # An object that was not given its count may hold it all the same, as a singleton does.
            if known and not recording and not has_count(arguments) and counted():
                arguments = call_node(target, bound, self._copy(bound.arguments, {}))
                recording = recording_of(function, arguments, words, within)
            if recording:
                self._noted[call] = recording

    def settle(self, test: str, call: OpenCall, result: object) -> None:
        """Keeps a noted call if it may have returned a share. To replay a training step would be dear."""
        recording = self._noted.get(call)
        if recording and may_be_share(result, recording.arguments, self._project):
            self.tests[test][recording] = None

    def _note_resumable(self, test: str, function: Function, instance: object) -> None:
        cls, made = type(instance), self._constructed.get(id(instance))
        if not made or test in self._replayed or self._resumed[cls] >= MAX_RESUMED or not state_methods(cls):
            return
        if recording := recording_of(function, made, self._asked[id(instance)], None, cls):
            self._resumed[cls] += 1
            self.tests[test][recording] = None

    def _copy(self, arguments: dict[str, Any], constructed: dict[int, Composite]) -> dict[str, Any]:
        if self._bytes > MAX_QUEUE_BYTES:
            raise TooLargeToRecord(f"the calls kept for replay are past {MAX_QUEUE_BYTES >> 20} MiB")
        copier = Copier(self._project, constructed)
        parts = copier.parts(arguments)
        self._bytes += copier.bytes
        return parts

    def _note_construction(self, bound: inspect.BoundArguments, words: frozenset[str]) -> None:
        (first, instance), *arguments = bound.arguments.items()
        cls = type(instance)

        def construct(blank: None, *args: Any, **kwargs: Any) -> object:
            return cls(*args, **kwargs)

        node = call_node(construct, bound, {first: None, **self._copy(dict(arguments), self._constructed)})
        # An id is reused once its object is gone. A class with slots allows no weak reference.
        with suppress(TypeError):
            for kept in (self._constructed, self._asked):
                weakref.finalize(instance, kept.pop, id(instance), None)
            self._constructed[id(instance)] = replace(node, is_collection=has_items(cls))
            self._asked[id(instance)] = words & (COUNT_QUERIES | RANK_QUERIES)
