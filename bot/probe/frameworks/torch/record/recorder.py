"""Records the calls of the project's functions in a process that is a rank, or may become one."""

from __future__ import annotations

import os
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .... import arrays, names
from ....names import is_test_code
from ....protocol import RankRan
from ....record.call import OWN_GENERATORS, OpenCall
from ....record.functions import Function
from ....record.summary import placed_digest
from ....record.wrapping import Wrapping
from ....replay.lockdown import is_locked_down
from .. import private
from . import agreement, gradients
from .log import RankLog
from .replay import ForkedReplay
from .span import RecordedSpan
from .training import Training

if TYPE_CHECKING:
    from ....instruments import Instruments
    from ....record.recorder import Recorder

# The arguments in which a rank hands its part to the others.
_GIVEN = ("tensors", "input_tensors", "input_tensor", "input_list", "inputs", "input")
# Applied to what was gathered, these compare the ranks with each other.
_OVER_RANKS = frozenset({"max", "min", "amax", "amin", "std", "var", "median"})
_COMBINING = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


class RankRecorder:
    def __init__(self, instruments: Instruments, recorder: Recorder | None) -> None:
        """Pytest's process has `recorder`, from which this one takes over in a fork or a rank."""
        self._job, self._instruments, self._project = instruments.job, instruments, instruments.project
        self._shared, self._recorder = instruments.shared, recorder
        self._wrapping = None if recorder else Wrapping(self._project, self.around)
        self._training = Training(self._current)
        self._is_compiling, self._is_changed = bool, cache(self._may_be_changed)
        self._is_watching = self._is_installed = self.is_in_charge = False
        self._replay = ForkedReplay(self._job, self._project)
        self._forget()
        os.register_at_fork(after_in_child=self._take_over)
        if not recorder or self._job.as_ranks:
            self._take_over()
        if not recorder:
            instruments.imports.on_project_module = self._wrap

    def _take_over(self) -> None:
        self.is_in_charge = True
        self._forget()
        if self._recorder:
            self._recorder.in_rank = self.around

    def _forget(self) -> None:
        self._epoch: tuple[bytes, int] | None = None
        self._ran: set[tuple[str, int]] = set()
        self._open: OpenCall | None = None

    def _current(self) -> RankLog:
        """Gives the log of this test and world, in which calls are numbered anew."""
        epoch = self._shared.test, self._instruments.monitor.joins
        if epoch != self._epoch:
            if self._epoch and self._epoch[0] != epoch[0]:
                self._ran, self._replay = set(), ForkedReplay(self._job, self._project)
            self._epoch, self._log = epoch, RankLog(self._instruments)
        return self._log

    def _wrap(self, module: ModuleType) -> None:
        if self._wrapping and self._is_installed:
            self._wrapping.wrap_module(module)

    def install(self, torch: Any) -> None:
        self._is_installed = True
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

        @private.NEW_GROUP.around
        def grouping(make: Any, *args: Any, **kwargs: Any) -> Any:
            self._communicate()
            if self.is_in_charge and not self._is_watching:
                self._is_watching = True
                with self._current().unobserved("torch"):
                    self._training.install(torch)
                    # A script has defined its functions by now.
                    if self._wrapping:
                        self._wrapping.wrap_new_modules()
            return make(*args, **kwargs)

    def _communicate(self) -> None:
        if is_locked_down():
            raise RuntimeError("no other rank takes part in a replay")
        if self.is_in_charge and self._is_installed:
            self._shared.note_activity()
            for span in self._current().spans:
                span.communicates = True
            # Not every function has a wrapper: one may be nested in another, or older than the wrapping.
            for frame in self._project.callers():
                self._note(frame.f_code)

    def _note(self, code: Any) -> None:
        if (key := (code.co_filename, code.co_firstlineno)) not in self._ran:
            self._ran.add(key)
            if place := self._project.place(*key):
                self._instruments.channel.send(RankRan(place))

    def on_collective(self, op: str, call: dict[str, Any]) -> None:
        self._communicate()
        if (
            not (self.is_in_charge and self._is_installed)
            or op not in _COMBINING
            or not (log := self._current()).is_listening
        ):
            return
        for span in log.calls:
            span.gathers |= op == "all_gather"
        # The largest or smallest of the ranks' values is either right, or meant to depend on them.
        how = call.get("reduce_op")
        is_additive = how is None or (hasattr(how, "op") and how.op() < 2)
        if is_additive and (spans := log.comparable):
            with log.unobserved(op, *spans):
                held = log.read(*(("", call[name]) for name in _GIVEN if name in call))
                digests = [placed_digest(array) for array in held.data]
                for span in spans:
                    span.given += digests
                    span.roundoff = max(span.roundoff, held.roundoff)

    def around(self, function: Function, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_compiling() or is_locked_down() or not self._is_installed:
            return target(*args, **kwargs)
        log = self._current()
        if function in log.passed_over:
            return target(*args, **kwargs)
        self._note(function.code)
        if not log.is_listening or is_test_code(function.place.path):
            return target(*args, **kwargs)
        is_excused = _is_excused(function)
        for span in log.spans:
            span.ran.add(function)
            span.is_comparable &= not is_excused
        if log.numbers[function.name] >= log.calls_per_function:
            log.passed_over.add(function)
            return target(*args, **kwargs)
        parent = self._open
        call = self._open = OpenCall(function, parent)
        span = log.begin(function.name, function.place)
        span.ran.add(function)
        span.is_comparable &= not is_excused and function.code.co_name != "__init__"
        if function.name in self._job.nudged:
            args, kwargs = arrays.nudged(args, kwargs)
        if self._job.unequal_data and not log.calls and function.code.co_name != "__init__":
            with log.unobserved(span.name):
                agreement.make_unequal((args, kwargs), self._instruments.monitor.rank or 0)
        self._enter(log, span, call, target, args, kwargs)
        log.calls.append(span)
        try:
            result = target(*args, **kwargs)
            # It may have made another world, or forked.
            if log is self._current() and log.is_listening:
                self._leave(log, span, call, result)
                if args and log.size > 1 and self._is_changed(function):
                    agreement.send_buffers(log, span, args[0])
            return result
        finally:
            log.calls.pop()
            self._open = parent
            if parent:
                parent.ran |= call.ran
            if not log.calls:
                log.ran |= span.ran
                log.has_gathered |= span.gathers
                self._conclude(log)

    def _enter(
        self, log: RankLog, span: RecordedSpan, call: OpenCall, target: Any, args: Any, kwargs: dict[str, Any]
    ) -> None:
        if self._instruments.monitor.rank == 0:
            with log.unobserved(span.name):
                self._replay.queue.note("", call, target, args, kwargs)
        if span.is_comparable:
            with log.unobserved(span.name, span):
                log.look_at_generators()
                given = call.function.named(args, kwargs)
                inputs = log.read(*given, ("", target))
                span.has_quota = any(type(n) is int and names.is_size_per_rank(name) for name, n in given)
                span.take(inputs)
                span.is_comparable &= not inputs.generators

    def _leave(self, log: RankLog, span: RecordedSpan, call: OpenCall, result: object) -> None:
        if not span.communicates:
            with log.unobserved(span.name):
                self._replay.queue.settle("", call, result)
        if result is None:
            return
        outputs = None
        span.is_comparable &= span.covers_its_data
        if span.is_comparable:
            with log.unobserved(span.name, span):
                log.look_at_generators()
                outputs = log.read(("", result))
                is_brief = all(array.size == 1 for array in outputs.data)
                if span.gathers and is_brief and call.function.names & _OVER_RANKS:
                    for each in log.calls:
                        each.is_comparable = False
        # With several ranks, what took none of the others is this rank's own. A change may have made it so.
        if span.communicates or (
            outputs and (outputs.terms or log.size == 1 or self._is_changed(call.function))
        ):
            with log.unobserved(span.name):
                log.send(span, outputs)

    def _may_be_changed(self, function: Function) -> bool:
        """A rerun with unequal data, which may be on the base commit, is not told the changed lines."""
        lines = {line for line, *_ in self._job.watched.get(function.place.path, ())}
        return self._job.unequal_data or any(line in lines for *_, line in function.code.co_lines())

    def _conclude(self, log: RankLog) -> None:
        """Sends gradients and replays calls, once the test's own code has control again."""
        if log.is_listening:
            gradients.send(log)
            try:
                is_done = self._replay.play()
            except OSError:
                is_done = False
            if not is_done:
                log.complain("a rank's calls were not replayed: the process for it ended first")


@cache
def _is_excused(function: Function) -> bool:
    """Whether it draws from a generator of its own, or is meant to drop data."""
    drops = names.admits_loss(function.doc) or "drop" in function.name.lower().split("_")
    return drops or bool(function.names & OWN_GENERATORS)
