"""One rank's open spans, and the bounds on what it reads for them in one test."""

from __future__ import annotations

import math
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .... import arrays
from ....names import is_test_code
from ....protocol import LIFTED, Location, Replayed
from ....record.bounds import (
    MAX_SCRIPT_BYTES,
    MAX_TEST_OUTPUTS,
    calls_per_function,
    mind_bounds,
    without_errors,
)
from ....record.call import global_generators
from ....record.contents import generator_state
from ....record.functions import Function
from .. import private
from .contents import RankContents
from .span import RecordedSpan, TrackedModel

if TYPE_CHECKING:
    from ....instruments import Instruments


class RankLog:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments, self.project = instruments, instruments.project
        self.nudged = instruments.job.nudged
        self.is_lifted = instruments.job.launch in LIFTED
        self.calls: list[RecordedSpan] = []
        # Of the calls that have ended.
        self.ran: set[Function] = set()
        self.has_gathered = False
        # By id.
        self.models: dict[int, TrackedModel] = {}
        self.numbers: Counter[str] = Counter()
        # Functions that are recorded no more, and that every open span knows to have run.
        self.passed_over: set[Function] = set()
        self._thread: int | None = threading.main_thread().ident
        self._said: set[str] = set()
        self._states: list[str | None] = []
        self._bytes = self._outputs = 0

    @property
    def is_listening(self) -> bool:
        """Whether this is a rank's main thread, outside our own work."""
        monitor = self._instruments.monitor
        return self._thread == threading.get_ident() and monitor.is_rank

    @property
    def spans(self) -> list[RecordedSpan]:
        return [*self.calls, *(each.span for each in self.models.values())]

    @property
    def comparable(self) -> list[RecordedSpan]:
        return [span for span in self.spans if span.is_comparable]

    @property
    def size(self) -> int:
        dist = sys.modules["torch"].distributed
        return (
            int(dist.get_world_size())
            if self._instruments.monitor.is_in_group and dist.is_initialized()
            else 0
        )

    def begin(self, name: str, place: Location) -> RecordedSpan:
        self.numbers[name] += 1
        self.passed_over.clear()
        codes = (frame.f_code for frame in self.project.callers())
        places = (self.project.place(code.co_filename, code.co_firstlineno) for code in codes)
        tester = next((each for each in places if each and is_test_code(each.path)), None)
        within = [(span.name, span.number) for span in reversed(self.calls)]
        return RecordedSpan(name, place, self.numbers[name], within, tester, is_comparable=bool(self.size))

    @property
    def calls_per_function(self) -> int:
        return calls_per_function(self._bytes)

    def read(self, *named: tuple[str, object]) -> RankContents:
        room = MAX_SCRIPT_BYTES - self._bytes if self._instruments.job.script else math.inf
        if room < math.inf and self._outputs > MAX_TEST_OUTPUTS:
            raise arrays.NoValues
        mind_bounds(self._bytes, self._outputs)
        held = RankContents(self.project, self.size, room)
        for name, value in named:
            held.add(value, name)
        self._bytes += held.bytes
        return held

    def look_at_generators(self, counts: bool = True) -> None:
        """Takes whatever was drawn since the last look for an input of the open spans."""
        devices = getattr(sys.modules["torch"].cuda, "default_generators", ())
        states = [generator_state(each) for each in (*global_generators(), *devices)]
        drawn = [new for old, new in zip(self._states, states, strict=False) if old != new]
        for span in self.comparable if counts and drawn else ():
            # A seed is set on every device, however many there are.
            span.hidden.append(sorted(set(map(str, drawn))))
        self._states = states

    def send(self, span: RecordedSpan, outputs: RankContents | None, is_gradient: bool = False) -> None:
        self._outputs += len(outputs.data) if outputs else 0
        self._instruments.channel.send(
            span.as_sent(outputs, self._instruments.monitor.rank == 0, is_gradient)
        )

    def complain(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._instruments.channel.send(Replayed("", unrecorded=(text,)))

    @contextmanager
    def unobserved(self, name: str, *spoiled: RecordedSpan) -> Iterator[None]:
        """Covers our own work: it is not recorded, no mode sees it, and its errors do not get out."""
        thread, self._thread = self._thread, None
        is_done = False
        try:
            with without_errors(name, self.complain), private.NO_MODES(), private.NO_DISPATCH():
                yield
                is_done = True
        finally:
            self._thread = thread
            for span in spoiled:
                span.is_comparable &= is_done
