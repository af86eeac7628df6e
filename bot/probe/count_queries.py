"""Finds the tests that never learn the device count, and so need to run only once.

In the detection pass, a test that is about to learn the count is stopped, and later runs at each count. The
count then gets into no fixture, cache or global, so a test that passes the pass would pass at any count.
"""

import multiprocessing.process
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .audit import COMMANDS, on_audit
from .frameworks import FRAMEWORKS
from .patching import around
from .project import module_of, past_ours
from .protocol import Outcome
from .query_syntax import Learnt, learnt_at
from .variables import current_value, is_in_passing, on_reading, reading_frame

_VARIABLES = {name: each for each in FRAMEWORKS.values() for name in each.count_variables}
_HARMLESS_READERS = ("_pytest", "pluggy", *(name for each in FRAMEWORKS.values() for name in each.internals))
# The standard library runs `file`, `uname` and `ldconfig` in these, with a copy of the environment.
_ASKING_THE_SYSTEM = ("platform", "ctypes.util")


class CountQueried(BaseException):
    """Stops a test in the detection pass. It is no `Exception`, which the project might handle."""


class CountQueryDetector:
    def __init__(self, on_learnt: Callable[[], None]) -> None:
        self._on_learnt = on_learnt
        # Called before the count can have any effect. It may return in a fork that has another count.
        self.before_learning: Callable[[], object] = bool
        self.is_detecting = self._testing = self._has_started = False
        # How often this test was stopped, and those before it.
        self._stopped = self._stopped_before = 0
        # Where the count was asked for on behalf of later tests.
        self._asked_on_import, self._asking_fixtures = False, set[str]()
        self.reset()
        on_audit(self._starting, "os.fork", *COMMANDS)
        on_reading(self._reading)

        @around(multiprocessing.process.BaseProcess, "start")
        def starting(start: Any, process: Any) -> None:
            self._learn()
            start(process)

    def reset(self) -> None:
        # `was_asked` is about the running test, and stays false where the count is only assumed to be known.
        self.learnt, self.was_asked = Learnt.NOTHING, False

    @property
    def knows_count(self) -> bool:
        return self.learnt is Learnt.THE_COUNT

    @property
    def runs_once(self) -> bool:
        """Whether the running test stands for every count, so far."""
        return self.is_detecting and not self.knows_count

    def queried(self, frame: FrameType | None = None) -> None:
        """Notes that a frame asks for the devices or their number; by default, the one that called ours."""
        if self.was_asked:
            return
        frame = past_ours(frame or sys._getframe())
        learnt = learnt_at(frame.f_code.co_filename, frame.f_lineno)
        if learnt is Learnt.THE_COUNT or (learnt and self._testing):
            self._learn()
        elif learnt:
            self.before_learning()
        self.learnt = max(self.learnt, learnt)

    def depended_on(self) -> None:
        """Notes that an answer depends on the count, whatever the line that asks makes of it."""
        if not self.was_asked:
            self._learn()

    def give_up(self) -> None:
        """Takes every test from here on to depend on the count."""
        if not self.knows_count:
            self.learnt = Learnt.THE_COUNT
            self._on_learnt()

    def start(self) -> None:
        self._stopped_before += self._stopped
        self._testing = self._has_started = True
        self._stopped, self.was_asked = 0, False

    def stop(self) -> None:
        self._testing = False

    @contextmanager
    def in_fixture(self, name: str) -> Iterator[None]:
        """Surrounds the set-up of a fixture that later tests may share."""
        before, self.was_asked = self.was_asked, False
        yield
        self._asking_fixtures.update([name] * self.was_asked)
        self.was_asked |= before

    def has_reached(self, fixtures: Collection[str] = ()) -> bool:
        """Whether the last test asked for the count, or may have got it from a module or these fixtures."""
        is_handed_on = self._asked_on_import or not self._asking_fixtures.isdisjoint(fixtures)
        return self.was_asked or bool(self._stopped) or is_handed_on

    def is_count_independent(self, outcome: Outcome) -> bool:
        """Whether the test would have ended like this at every count."""
        # A test that caught our exception went on with some other answer, and may have kept that.
        if self._stopped and not (outcome.raised and outcome.raised.type == CountQueried.__name__):
            self.give_up()
        if not self.runs_once or self._stopped:
            return False
        # An earlier test that was stopped may have left a shared fixture broken.
        return outcome.status == "passed" or not (self._stopped_before or self.learnt)

    def _learn(self) -> None:
        # Nothing would tell the test that another thread has been stopped.
        if self.runs_once and self._testing and threading.current_thread() is threading.main_thread():
            self._stopped += 1
            raise CountQueried
        self.before_learning()
        self.was_asked = True
        self._asked_on_import |= not self._has_started
        self.give_up()

    def _reading(self, name: str, value: str | None) -> str | None:
        # Before the tests, only the devices that a framework of ranks was shown are in the environment.
        owner = _VARIABLES.get(name)
        if owner and (self._testing or (value and owner.uses_ranks and owner.module)):
            frame = reading_frame()
            if (
                frame
                and not module_of(frame).startswith(_HARMLESS_READERS)
                and not is_in_passing(name, frame)
                and not _is_asking_the_system()
            ):
                self._learn()
                return current_value(name)
        return None

    def _starting(self, args: tuple[Any, ...]) -> None:
        # Libraries run such programs as `uname` while they load. Later arguments hold the environment.
        if (self._testing or "python" in str(args[:2])) and not _is_asking_the_system():
            self._learn()


def _is_asking_the_system() -> bool:
    frame = reading_frame(through=("subprocess",))
    return bool(frame and module_of(frame) in _ASKING_THE_SYSTEM)
