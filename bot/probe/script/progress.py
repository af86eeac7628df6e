"""In a script's own processes: counts the updates of the weights, and stops after the last one."""

import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..protocol import Outcome, ProbeJob, Raised

FOLDER = "progress"


@dataclass(frozen=True)
class ProcessState:
    steps: int
    # How many processes it trains with, itself included.
    size: int
    # What was seen of the frameworks, and the exception that ended it.
    seen: Outcome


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
        self._raised: Raised | None = None

    def stepped(self, optimizer: Hashable, calls_per_step: int = 1) -> None:
        with self._lock:
            self._calls[optimizer] += 1
            steps = self._calls[optimizer] // calls_per_step
            if steps <= self._steps:
                return
            self._steps = steps
            if steps == self._wanted:
                self._end()
            self.save()
        # An exit would cut off the ranks that are still in this step. The probe ends them all together.
        if steps == self._wanted:
            time.sleep(1)
            if behind(states(self._job), steps):
                # They cannot be waiting for a step that we have kept from them, so their wait is a hang.
                self._leave()
            threading.Event().wait()

    def raised(self, raised: Raised) -> None:
        self._raised = raised
        self.save()

    def save(self) -> None:
        size, seen = self._look()
        draft = self._folder.with_name(f"{FOLDER}-{os.getpid()}")
        draft.write_bytes(pickle.dumps(ProcessState(self._steps, size, replace(seen, raised=self._raised))))
        draft.replace(self._folder / str(os.getpid()))


def states(job: ProbeJob) -> list[ProcessState]:
    return [pickle.loads(file.read_bytes()) for file in sorted(Path(job.scratch, FOLDER).iterdir())]


def behind(known: Sequence[ProcessState], steps: int) -> int:
    """Counts the processes that have not come to the last step, which one has made."""
    size = max(each.size for each in known if each.steps >= steps)
    return max(0, size - sum(each.steps >= max(steps - 1, 1) for each in known)) * (steps > 1)
