"""In a script's own processes: counts the updates of the weights, and stops after the last one."""

import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..protocol import Outcome, ProbeJob, Raised

FOLDER = "progress"
# One compiled call may loop over a whole epoch.
MAX_EXTRA_STEPS = 1000


@dataclass(frozen=True)
class ProcessState:
    steps: int
    # How many processes count the steps that it makes, itself included.
    size: int
    # What was seen of the frameworks, and the exception that ended it.
    seen: Outcome
    # The CPU time since its first step.
    seconds: float
    # A thread of it may be saving a checkpoint.
    has_threads: bool


class Progress:
    def __init__(
        self,
        job: ProbeJob,
        look: Callable[[], tuple[int, Outcome]],
        end: Callable[[], None],
        leave: Callable[[], None],
    ) -> None:
        """`look` gives the size of this process's world, and what it has used."""
        self._job, self._look, self._end, self._leave = job, look, end, leave
        self._folder = Path(job.scratch, FOLDER)
        self._wanted = job.script.steps if job.script else 0
        self._calls: Counter[Hashable] = Counter()
        self._lock, self._steps = threading.Lock(), 0
        self._cpu_at_first_step = 0.0
        self._may_stop = self._is_counting = True
        self._raised: Raised | None = None
        # The other processes make its steps too, and cannot count them.
        self.counts_for_all = False
        # It has made its last step, and we keep it there.
        self.is_held = False

    @property
    def updates(self) -> int:
        """Grows with each update on any device."""
        with self._lock:
            return self._calls.total()

    def stepped(self, optimizer: Hashable, calls_per_step: int = 1) -> None:
        with self._lock:
            self._calls[optimizer] += self._is_counting
            steps = self._calls[optimizer] // calls_per_step
            if steps <= self._steps:
                return
            self._steps, self._cpu_at_first_step = steps, self._cpu_at_first_step or time.process_time()
        if self._may_stop or steps > self._wanted + MAX_EXTRA_STEPS:
            self._stop_if_due()

    @contextmanager
    def unstopped(self) -> Iterator[None]:
        """Covers a compiled call whose results are to be read, though it may make the last step."""
        self._may_stop, steps = False, self._steps
        try:
            yield
        finally:
            self._may_stop = True
        if self._steps > steps:
            self._stop_if_due()

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        self._is_counting = False
        try:
            yield
        finally:
            self._is_counting = True

    def _stop_if_due(self) -> None:
        with self._lock:
            if is_due := 0 < self._wanted <= self._steps:
                self.is_held = True
                self._end()
            self.save()
        # An exit would cut off the ranks that are still in this step. The probe ends them all together.
        if is_due:
            time.sleep(1)
            if behind(states(self._job), self._wanted):
                # They cannot be waiting for a step that we have kept from them, so their wait is a hang.
                self._leave()
            threading.Event().wait()

    def raised(self, raised: Raised) -> None:
        self._raised = raised
        self.save()

    def save(self) -> None:
        size, seen = self._look()
        draft = self._folder.with_name(f"{FOLDER}-{os.getpid()}")
        seconds = time.process_time() - self._cpu_at_first_step if self._steps else 0
        has_threads = sum(not each.daemon for each in threading.enumerate()) > 1
        size = 1 if self.counts_for_all else size
        state = ProcessState(self._steps, size, replace(seen, raised=self._raised), seconds, has_threads)
        draft.write_bytes(pickle.dumps(state))
        draft.replace(self._folder / str(os.getpid()))


def states(job: ProbeJob) -> list[ProcessState]:
    return [pickle.loads(file.read_bytes()) for file in sorted(Path(job.scratch, FOLDER).iterdir())]


def behind(known: Sequence[ProcessState], steps: int) -> int:
    """Counts the processes that have not come to the last step, which one has made."""
    size = max(each.size for each in known if each.steps >= steps)
    return max(0, size - sum(each.steps >= max(steps - 1, 1) for each in known)) * (steps > 1)
