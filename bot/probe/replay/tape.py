"""Keeps the calls that look like sharding, to be replayed when the tests are over."""

from __future__ import annotations

import inspect
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ..job import Job, Project
from ..record.call import Call
from ..record.contents import TooLarge
from .recording import Recording, recording_of
from .scene import Copier, Node, call_node
from .screening import is_guarded, may_be_share, mentions_count, words_near

MAX_TAPE_BYTES = 128 * 2**20


class Tape:
    def __init__(self, job: Job, project: Project) -> None:
        self._project = project
        self._wanted, self._replayed = bool(job.replay_counts), set(job.replayed)
        # By test, in the order of the calls.
        self.tests: dict[str, dict[Recording, None]] = defaultdict(dict)
        self._noted: weakref.WeakKeyDictionary[Call, Recording] = weakref.WeakKeyDictionary()
        # How objects were made, by id, so that what a constructor derives from a count is derived again.
        self._constructed: dict[int, Node] = {}
        self._bytes = 0

    def note(self, test: str, call: Call, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Before the call, which may change its arguments."""
        function = call.function
        constructs = function.code.co_name == "__init__"
        if not self._wanted or (test in self._replayed and not constructs):
            return
        words = words_near(function, args, self._project)
        known = any(id(argument) in self._constructed for argument in args[:1])
        if not known and not mentions_count(function, words, args, kwargs, self._project):
            return
        try:
            bound = inspect.signature(target).bind(*args, **kwargs)
        except TypeError:  # a decorator supplies some of the arguments
            return
        bound.apply_defaults()
        if constructs:
            # A subclass's constructor is called first, and is the one to repeat.
            if not known:
                self._note_construction(bound)
        elif not is_guarded(call, test.partition("::")[0]):
            scene = call_node(target, bound, self._copy(bound.arguments))
            within = next((self._noted[outer] for outer in call.callers if outer in self._noted), None)
            if recording := recording_of(function, scene, words, within):
                self._noted[call] = recording

    def settle(self, test: str, call: Call, result: object) -> None:
        """Keep a noted call if it may have returned a share. To replay a training step would be dear."""
        recording = self._noted.get(call)
        if recording and may_be_share(result, recording.scene, self._project):
            self.tests[test][recording] = None

    def _copy(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._bytes > MAX_TAPE_BYTES:
            raise TooLarge(f"the calls kept for replay are past {MAX_TAPE_BYTES >> 20} MiB")
        copier = Copier(self._project, self._constructed)
        parts = copier.parts(arguments)
        self._bytes += copier.bytes
        return parts

    def _note_construction(self, bound: inspect.BoundArguments) -> None:
        (first, instance), *arguments = bound.arguments.items()
        cls = type(instance)

        def construct(blank: None, *args: Any, **kwargs: Any) -> object:
            return cls(*args, **kwargs)

        node = call_node(construct, bound, {first: None, **self._copy(dict(arguments))})
        # An id is reused once its object is gone. A class with slots allows no weak reference.
        with suppress(TypeError):
            weakref.finalize(instance, self._constructed.pop, id(instance), None)
            self._constructed[id(instance)] = node
