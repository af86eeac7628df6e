"""Follows the calls of one test at a time."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from .. import arrays
from ..imports import Imports
from ..job import Job, Place, Project
from ..replay.tape import Tape
from .bounds import CALLS_PER_FUNCTION, MAX_TEST_BYTES, MAX_TEST_OBJECTS, MAX_TEST_OUTPUTS
from .call import Call
from .contents import Contents, TooLarge
from .draws import Draws
from .functions import Function, origin
from .ranks.recorder import RankRecorder
from .summary import input_digest
from .wrapping import Wrapping


class Recorder:
    def __init__(
        self,
        job: Job,
        project: Project,
        imports: Imports,
        tape: Tape,
        ranks: RankRecorder,
        is_only_run: Callable[[], bool] = bool,
    ) -> None:
        """`is_only_run`: this run of a test stands for every count, so that its values meet no others."""
        self._ranks, self._is_only_run = ranks, is_only_run
        self._count, self._project, self._imports, self._tape = job.count, project, imports, tape
        self._wrapping = Wrapping(project, self._around)
        self._draws = Draws(project, job.count, self._on_draw, self._on_fill)
        # Calls from other threads are let through.
        self._owner: tuple[int, int] | None = None
        self._reset("")

    def _reset(self, test: str) -> None:
        self._test, self._compares = test, not self._is_only_run()
        self._objects = 0
        self._calls: list[Call] = []
        self._open: Call | None = None
        self._ran: set[Function] = set()
        self._fixtures: list[Place | None] = []
        self._globals: dict[Function, str] = {}
        self._settings: dict[int, tuple[object, Contents]] = {}
        self._unrecorded: set[str] = set()
        self._bytes = self._outputs = 0

    def wrap_project(self) -> None:
        self._imports.on_project_module = self._wrapping.wrap_module
        self._wrapping.wrap_new_modules()

    def start(self, test: str, item: object) -> None:
        self._ranks.board.start(test)
        if self._imports.on_project_module is None:
            self._imports.after("numpy", lambda numpy: self._draws.watch_fills(self._wrapping, numpy))
            self._imports.after("jax", self._watch_jax)
        self.wrap_project()
        self._reset(test)
        if callspec := getattr(item, "callspec", None):
            callspec.params.update(
                {name: self._wrapping.wrapped(each) for name, each in callspec.params.items()}
            )
        fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        for function in filter(None, (origin(defs[-1].func, self._project) for defs in fixtures.values())):
            self._fixtures.append(
                self._project.place(function.__code__.co_filename, function.__code__.co_firstlineno)
            )
        self._owner = os.getpid(), threading.get_ident()

    def finish(self) -> dict[str, object]:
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
        return {
            "ran": [*self._fixtures, *(function.place for function in ran)],
            "calls": sent,
            "replay_due": self._test in self._tape.tests,
            "unrecorded": sorted(self._unrecorded),
        }

    def _hidden(self, call: Call) -> list[str]:
        return sorted(filter(None, (self._globals.get(function) for function in call.ran)))

    def _watch_jax(self, jax: Any) -> None:
        self._wrapping.watch_transformations(jax)
        self._draws.watch_jax(self._wrapping, jax)

    def _on_draw(self, description: str) -> None:
        if self._open and self._owner:
            (self._open.traced_draws.add if arrays.is_tracing() else self._open.draws.append)(description)

    def _on_fill(self, size: int) -> None:
        if self._open and self._owner:
            self._open.created.add(size)

    def _around(self, function: Function, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._ranks.is_in_charge:
            return self._ranks.around(function, target, args, kwargs)
        parent = self._open
        if function.calls >= CALLS_PER_FUNCTION:
            if parent:
                parent.ran.add(function)
                parent.traced_draws |= function.traced_draws
            return target(*args, **kwargs)
        if self._owner != (os.getpid(), threading.get_ident()):
            return target(*args, **kwargs)
        function.calls += 1
        self._ran.add(function)
        call = self._open = Call(function, parent)
        self._calls.append(call)
        traced, activity = arrays.is_tracing(), self._ranks.board.activity
        self._enter(call, target, args, kwargs, traced)
        try:
            result = target(*args, **kwargs)
            if not traced:
                self._leave(call, result)
            return result
        finally:
            self._open = parent
            # What it has from ranks may be one rank's share, or follow from their random draws.
            if activity != self._ranks.board.activity:
                call.draws.append(f"ranks {self._count}")
            if traced and parent:
                parent.function.traced_functions |= call.ran
            call.end(self._count)

    def _enter(
        self, call: Call, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], traced: bool
    ) -> None:
        function = call.function
        if self._compares and function not in self._globals:
            self._globals[function] = ""
            with self._aside(function):
                self._globals[function] = self._globals_digest(function)
        if traced:
            return
        with self._aside(function):
            self._tape.note(self._test, call, target, args, kwargs)
        # A constructor has no result to compare.
        if function.code.co_name == "__init__" or not self._compares:
            return
        with self._aside(function), self._counted() as inputs:
            self._mind_objects(call)
            # By name, so that a count is known for one.
            given = zip(function.code.co_varnames[: function.code.co_argcount], args, strict=False)
            rest = args[function.code.co_argcount :]
            for name, value in (*given, *kwargs.items(), ("", rest), ("", target)):
                inputs.add(value, name)
            self._bytes += inputs.bytes
            call.take_inputs(inputs, self._count)

    def _leave(self, call: Call, result: object) -> None:
        with self._aside(call.function):
            self._tape.settle(self._test, call, result)
        with self._aside(call.function):
            call.shared = self._draws.shared()
            if "numpy" in sys.modules and result is not None:
                self._take_result(call, result)

    def _take_result(self, call: Call, result: object) -> None:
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
        if self._bytes > MAX_TEST_BYTES or self._outputs > MAX_TEST_OUTPUTS:
            raise TooLarge(f"the test is past {MAX_TEST_BYTES >> 20} MiB or {MAX_TEST_OUTPUTS} results")
        return Contents(self._project, self._settings, self._count)

    @contextmanager
    def _counted(self) -> Iterator[Contents]:
        contents = self._contents()
        try:
            yield contents
        finally:
            self._objects += contents.objects

    def _mind_objects(self, call: Call) -> None:
        """Where each method gets one large object, such as a trainer, every call would walk all of it."""
        if self._objects > MAX_TEST_OBJECTS:
            self._compares = False
            # Its callers now have inputs that nobody saw.
            call.draws.append(f"unrecorded {self._count}")
            raise TooLarge(f"the test's calls are past {MAX_TEST_OBJECTS} objects")

    def _globals_digest(self, function: Function) -> str:
        contents = self._contents()
        for name in sorted(function.names & function.globals.keys()):
            if not callable(function.globals[name]):
                contents.add(function.globals[name], name)
        return input_digest(contents) if contents.data or contents.numbers else ""

    @contextmanager
    def _aside(self, function: Function) -> Iterator[None]:
        """Our own work is not recorded, and nothing that goes wrong in it reaches the test."""
        owner, self._owner = self._owner, None
        numpy = sys.modules.get("numpy")
        try:
            # An overflow in a summary must not warn, or raise, in the test's name.
            with numpy.errstate(all="ignore") if numpy else nullcontext():
                yield
        except TooLarge as bound:
            self._unrecorded.add(f"`{function.name}` was not recorded: {bound}")
        except arrays.Unreadable:
            pass
        except Exception as error:
            self._unrecorded.add(f"`{function.name}` could not be recorded: {type(error).__name__}")
        finally:
            self._owner = owner
