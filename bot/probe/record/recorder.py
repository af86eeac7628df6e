"""Records the calls of the project's functions, one test at a time."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .. import arrays
from ..protocol import Location, Outcome
from ..replay.queue import ReplayQueue
from .bounds import MAX_TEST_OBJECTS, TooLargeToRecord, calls_per_function, mind_bounds, without_errors
from .call import OpenCall, SharedDraw
from .contents import Contents, Settings
from .functions import Function, origin
from .summary import input_digest
from .wrapping import Around, Wrapping

if TYPE_CHECKING:
    from ..instruments import Instruments

_FILLERS = ("ones", "full", "arange", "linspace", "eye")


class Recorder:
    def __init__(self, instruments: Instruments) -> None:
        self._count, self._nudged = instruments.job.count, instruments.job.nudged
        self._imports, self._detector = instruments.imports, instruments.count_queries
        self.project, self._shared = instruments.project, instruments.shared
        self.queue = ReplayQueue(instruments.job, self.project)
        self.wrapping = Wrapping(self.project, self._around)
        # Calls from other threads are let through.
        self._owner: tuple[int, int] | None = None
        self._reset("")
        # What adapters may set: hooks to install, another recorder to take over in a rank, the draws in
        # which all devices had one key, and whether the running code is one device's part of a program.
        self.before_first_test: list[Callable[[], None]] = [
            lambda: self._imports.after("numpy", self.watch_fills)
        ]
        self.in_rank: Around | None = None
        self.shared_draws: Callable[[], list[SharedDraw]] = list
        self.is_mapped: Callable[[], bool] = bool

    def _reset(self, test: str) -> None:
        self._test, self._compares = test, not self._detector.runs_once
        self._objects = 0
        self._calls: list[OpenCall] = []
        self._open: OpenCall | None = None
        self._ran: set[Function] = set()
        self._fixtures: list[Location] = []
        self._globals: dict[Function, str] = {}
        self._settings: dict[int, Settings] = {}
        self._unrecorded: set[str] = set()
        self._bytes = self._outputs = 0

    def wrap_project(self) -> None:
        self._imports.on_project_module = self.wrapping.wrap_module
        self.wrapping.wrap_new_modules()

    def start(self, test: str, item: object) -> None:
        while self.before_first_test:
            self.before_first_test.pop(0)()
        self.wrap_project()
        self._reset(test)
        if callspec := getattr(item, "callspec", None):
            callspec.params.update(
                {name: self.wrapping.wrapped(each) for name, each in callspec.params.items()}
            )
        fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        functions = (origin(defs[-1].func, self.project.path) for defs in fixtures.values())
        self._fixtures = [Function(each, self.project).place for each in functions if each]
        self._owner = os.getpid(), threading.get_ident()

    def finish(self, outcome: Outcome) -> Outcome:
        self._owner = None
        wanted = [call for call in self._calls if call.wanted]
        index = {call: number for number, call in enumerate(wanted)}
        path = self._test.partition("::")[0]
        sent = [
            call.as_sent(index.get(call.parent) if call.parent else None, path, self._hidden(call))
            for call in wanted
        ]
        for function in self._ran:
            function.calls = 0
        ran = {each for function in self._ran for each in (function, *function.traced_functions)}
        return replace(
            outcome,
            ran=(*self._fixtures, *(function.place for function in ran)),
            calls=tuple(sent),
            replay_due=self._test in self.queue.tests,
            unrecorded=tuple(sorted(self._unrecorded)),
        )

    def _hidden(self, call: OpenCall) -> list[str]:
        return sorted(filter(None, (self._globals.get(function) for function in call.ran)))

    def note_draw(self, description: str) -> None:
        if self._open and self._owner:
            (self._open.traced_draws.add if arrays.is_tracing() else self._open.draws.append)(description)

    def watch_fills(self, module: Any) -> None:
        """Notes the sizes of the arrays that a call makes for itself, which are inputs too."""

        def watching(fill: Any) -> Callable[..., Any]:
            def filled(*args: Any, **kwargs: Any) -> Any:
                array, caller = fill(*args, **kwargs), sys._getframe(1).f_code.co_filename
                if self._open and self._owner and self.project.path(caller) and not self.is_mapped():
                    with suppress(AttributeError, TypeError):
                        self._open.note_filled(array)
                return array

            return filled

        for name in _FILLERS:
            self.wrapping.replace(module, name, watching)

    def _around(self, function: Function, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.in_rank:
            return self.in_rank(function, target, args, kwargs)
        parent = self._open
        if function.calls >= calls_per_function(self._bytes):
            if parent:
                parent.ran.add(function)
                parent.traced_draws |= function.traced_draws
            return target(*args, **kwargs)
        if self._owner != (os.getpid(), threading.get_ident()):
            return target(*args, **kwargs)
        function.calls += 1
        self._ran.add(function)
        call = self._open = OpenCall(function, parent)
        self._calls.append(call)
        traced, activity = arrays.is_tracing(), self._shared.activity
        if function.name in self._nudged and not traced:
            args, kwargs = arrays.nudged(args, kwargs)
        self._enter(call, target, args, kwargs, traced)
        try:
            result = target(*args, **kwargs)
            if not traced:
                self._leave(call, result)
            return result
        finally:
            self._open = parent
            # What it has from ranks may be one rank's share, or follow from their random draws.
            if activity != self._shared.activity:
                call.draws.append(f"ranks {self._count}")
            if traced and parent:
                parent.function.traced_functions |= call.ran
            call.end(self._count)

    def _enter(
        self, call: OpenCall, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], traced: bool
    ) -> None:
        function = call.function
        if self._compares and function not in self._globals:
            self._globals[function] = ""
            with self._unobserved(function):
                self._globals[function] = self._globals_digest(function)
        if traced:
            return
        with self._unobserved(function):
            self.queue.note(self._test, call, target, args, kwargs)
        # A constructor has no result to compare.
        if function.code.co_name == "__init__" or not self._compares:
            return
        with self._unobserved(function), self._counted() as inputs:
            self._mind_objects(call)
            for name, value in (*function.named(args, kwargs), ("", target)):
                inputs.add(value, name)
            self._bytes += inputs.bytes
            call.take_inputs(inputs, self._count)

    def _leave(self, call: OpenCall, result: object) -> None:
        with self._unobserved(call.function):
            self.queue.settle(self._test, call, result)
        with self._unobserved(call.function):
            call.shared = self.shared_draws()
            if "numpy" in sys.modules and result is not None:
                self._take_result(call, result)

    def _take_result(self, call: OpenCall, result: object) -> None:
        if not (call.wanted or (call.parent and self._compares)):
            return
        with self._counted() as outputs:
            outputs.add(result)
        if call.wanted:
            self._bytes += outputs.bytes
            call.take_outputs(outputs, self._count)
            self._outputs += len(call.outputs)
        elif outputs.data:
            # A function that takes no data and returns some is a source of input for its caller.
            call.draws.append(input_digest(outputs))

    def _contents(self) -> Contents:
        mind_bounds(self._bytes, self._outputs)
        return Contents(self.project, self._settings, self._count)

    @contextmanager
    def _counted(self) -> Iterator[Contents]:
        contents = self._contents()
        try:
            yield contents
        finally:
            self._objects += contents.objects

    def _mind_objects(self, call: OpenCall) -> None:
        """Stops comparing in a test whose calls each get one large object, such as a trainer."""
        if self._objects > MAX_TEST_OBJECTS:
            self._compares = False
            # Its callers now have inputs that nobody saw.
            call.draws.append(f"unrecorded {self._count}")
            raise TooLargeToRecord(f"the test's calls are past {MAX_TEST_OBJECTS} objects")

    def _globals_digest(self, function: Function) -> str:
        contents = self._contents()
        for name in sorted(function.names & function.globals.keys()):
            if not callable(function.globals[name]):
                contents.add(function.globals[name], name)
        return input_digest(contents) if contents.data or contents.numbers else ""

    @contextmanager
    def _unobserved(self, function: Function) -> Iterator[None]:
        """Covers our own work, which is not recorded and whose errors do not reach the test."""
        owner, self._owner = self._owner, None
        try:
            with without_errors(function.name, self._unrecorded.add):
                yield
        finally:
            self._owner = owner
