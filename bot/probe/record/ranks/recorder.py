"""Follows the calls of the project's functions in a process that is a rank, or may become one."""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ... import names
from ...job import Job, is_test_code
from ...patching import around
from ...replay.forked import ForkedReplay
from ..bounds import CALLS_PER_FUNCTION
from ..call import OWN_GENERATORS, Call
from ..functions import Function
from ..summary import placed_digest
from ..wrapping import Wrapping
from . import gradients
from .board import Board
from .journal import Journal
from .span import Span
from .training import Training

if TYPE_CHECKING:
    from ...instruments import Instruments

# The arguments in which a rank hands its part to the others.
_GIVEN = ("tensors", "input_tensors", "input_tensor", "input_list", "inputs", "input")
# Applied to what was gathered, these compare the ranks with each other.
_OVER_RANKS = frozenset({"max", "min", "amax", "amin", "std", "var", "median"})
_COMBINING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


class RankRecorder:
    def __init__(self, job: Job, instruments: Instruments, is_child: bool) -> None:
        self._job, self._instruments, self._project = job, instruments, instruments.project
        self.board = Board(self._project.scratch)
        # Pytest's own process has another recorder, which hands over in its forks.
        self.is_in_charge = is_child or job.launched
        self._wrapping = Wrapping(self._project, self.around) if is_child else None
        self._training = Training(self._current)
        self._is_compiling = bool
        self._is_watching = False
        self._replay = ForkedReplay(job, self._project)
        self._forget()
        os.register_at_fork(after_in_child=self._forked)
        instruments.collectives.listeners.append(self._collective)
        instruments.imports.after("torch", self._watch)
        if is_child:
            instruments.imports.on_project_module = self._wrap

    def _forked(self) -> None:
        self.is_in_charge = True
        self._forget()

    def _forget(self) -> None:
        self._epoch: tuple[bytes, int] | None = None
        self._ran: set[tuple[str, int]] = set()
        self._open: Call | None = None

    def _current(self) -> Journal:
        """Calls are numbered anew in each test and each world."""
        epoch = self.board.test, self._instruments.member.joins
        if epoch != self._epoch:
            if self._epoch and self._epoch[0] != epoch[0]:
                self._ran, self._replay = set(), ForkedReplay(self._job, self._project)
            self._epoch, self._journal = epoch, Journal(self._instruments)
        return self._journal

    def _wrap(self, module: ModuleType) -> None:
        if self._wrapping and "torch" in sys.modules:
            self._wrapping.wrap_module(module)

    def _watch(self, torch: Any) -> None:
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

        @around(sys.modules.get("torch.distributed.distributed_c10d"), "_new_process_group_helper")
        def grouping(make: Any, *args: Any, **kwargs: Any) -> Any:
            self._communicate()
            if self.is_in_charge and not self._is_watching:
                self._is_watching = True
                with self._current().aside("torch"):
                    self._training.install(torch)
                    # A script has defined its functions by now.
                    if self._wrapping:
                        self._wrapping.wrap_new_modules()
            return make(*args, **kwargs)

    def _communicate(self) -> None:
        if self._replay.is_playing:
            raise RuntimeError("no other rank takes part in a replay")
        if self.is_in_charge:
            self.board.stir()
            for span in self._current().spans:
                span.communicates = True
            # Not every function has a wrapper: one may be nested in another, or older than the wrapping.
            for frame in self._project.callers():
                self._note(frame.f_code)

    def _note(self, code: Any) -> None:
        if (key := (code.co_filename, code.co_firstlineno)) not in self._ran:
            self._ran.add(key)
            self._instruments.channel.send("rank-ran", place=self._project.place(*key))

    def _collective(self, op: str, call: dict[str, Any]) -> None:
        self._communicate()
        if not self.is_in_charge or op not in _COMBINING or not (journal := self._current()).is_listening:
            return
        # The largest or smallest of the ranks' values is either right, or meant to depend on them.
        how = call.get("reduce_op")
        is_additive = how is None or (hasattr(how, "op") and how.op() < 2)
        if is_additive and (spans := journal.comparable):
            with journal.aside(op, *spans):
                held = journal.read(*(("", call[name]) for name in _GIVEN if name in call))
                digests = [placed_digest(array) for array in held.data]
                for span in spans:
                    span.given += digests
                    span.gathers |= op == "all_gather"
                    span.roundoff = max(span.roundoff, held.roundoff)

    def around(self, function: Function, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_compiling() or self._replay.is_playing or "torch" not in sys.modules:
            return target(*args, **kwargs)
        journal = self._current()
        self._note(function.code)
        if not journal.is_listening or is_test_code(function.place["path"]):
            return target(*args, **kwargs)
        is_excused = bool(function.names & OWN_GENERATORS) or _drops_by_intent(function)
        for span in journal.spans:
            span.ran.add(function)
            span.is_comparable &= not is_excused
        if journal.numbers[function.name] >= CALLS_PER_FUNCTION:
            return target(*args, **kwargs)
        parent = self._open
        call = self._open = Call(function, parent)
        span = journal.begin(function.name, function.place)
        span.ran.add(function)
        span.is_comparable &= not is_excused and function.code.co_name != "__init__"
        self._enter(journal, span, call, target, args, kwargs)
        journal.calls.append(span)
        try:
            result = target(*args, **kwargs)
            # It may have made another world, or forked.
            if journal is self._current() and journal.is_listening:
                self._leave(journal, span, call, result)
            return result
        finally:
            journal.calls.pop()
            self._open = parent
            if parent:
                parent.ran |= call.ran
            if not journal.calls:
                self._conclude(journal)

    def _enter(
        self, journal: Journal, span: Span, call: Call, target: Any, args: Any, kwargs: dict[str, Any]
    ) -> None:
        code = call.function.code
        if self._instruments.member.rank == 0:
            with journal.aside(span.name):
                self._replay.tape.note("", call, target, args, kwargs)
        if span.is_comparable:
            with journal.aside(span.name, span):
                journal.look_at_generators()
                given = [*zip(code.co_varnames[: code.co_argcount], args, strict=False), *kwargs.items()]
                inputs = journal.read(*given, ("", args[code.co_argcount :]), ("", target))
                span.has_quota = any(type(n) is int and names.is_size_per_rank(name) for name, n in given)
                span.take(inputs)
                span.is_comparable &= not inputs.generators

    def _leave(self, journal: Journal, span: Span, call: Call, result: object) -> None:
        if not span.communicates:
            with journal.aside(span.name):
                self._replay.tape.settle("", call, result)
        if result is None:
            return
        outputs = None
        span.is_comparable &= span.covers_its_data
        if span.is_comparable:
            with journal.aside(span.name, span):
                journal.look_at_generators()
                outputs = journal.read(("", result))
                is_brief = all(array.size == 1 for array in outputs.data)
                if span.gathers and is_brief and call.function.names & _OVER_RANKS:
                    for each in journal.calls:
                        each.is_comparable = False
        # With several ranks, what took none of the others is this rank's own.
        if span.communicates or (outputs and (outputs.terms or journal.size == 1)):
            with journal.aside(span.name):
                journal.send(span, outputs)

    def _conclude(self, journal: Journal) -> None:
        """Back in the test's own code."""
        if journal.is_listening:
            gradients.send(journal)
            try:
                is_done = self._replay.play()
            except OSError:
                is_done = False
            if not is_done:
                journal.complain("a rank's calls were not replayed: the process for it ended first")


def _drops_by_intent(function: Function) -> bool:
    return names.admits_loss(function.doc) or "drop" in function.name.lower().split("_")
