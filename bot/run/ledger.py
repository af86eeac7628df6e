"""Turns the events of a count's probe processes, and how each process ended, into a `Run`."""

import re
import signal
from collections.abc import Sequence, Set

from bot.model import Location, Status
from bot.run.events import (
    Collected,
    Event,
    FileEnded,
    Finished,
    Loading,
    RankCall,
    RankRan,
    RankReplayed,
    RankState,
    Remark,
    Replayed,
    Sharing,
    Started,
)
from bot.run.joining import Records
from bot.run.limits import interpret
from bot.run.observed import Replay
from bot.run.process import Ending, Stop
from bot.run.ranks import Ranks
from bot.run.results import HANG, Failure, Result, Run, file_of, not_run
from bot.run.usage import Covered, Usage, Used
from bot.selection.entries import PytestEntry

OUT_OF_TIME = "the time budget ran out"
_COMPLAINT = re.compile(r"(error|exception|warning):", re.IGNORECASE)
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)


class Ledger:
    def __init__(
        self, targets: Sequence[PytestEntry], count: int, launched: bool = False, skip: Set[str] = frozenset()
    ) -> None:
        self.run, self.ranks, self._skip = Run(), Ranks(count, launched), skip
        self._records, self._usage = Records(), Usage()
        self.run.usages = {target.path: [self._usage] for target in targets}
        self._targets, self._count = targets, count
        self._collected = self._pinned = False
        self._loading: str | None = None
        self._replay_due: set[str] = set()
        self.running: str | None = None
        for target in targets:
            if target.path.encode(errors="replace").decode() != target.path:
                self.run.files[target.path] = not_run("its name is not UTF-8")

    @property
    def open_targets(self) -> list[PytestEntry]:
        """The files with work left."""
        pending = set(map(file_of, self._pending))
        unsettled = [target for target in self._targets if target.path not in self.run.files]
        return [target for target in unsettled if not self._collected or target.path in pending]

    @property
    def _pending(self) -> set[str]:
        return self.run.defined.keys() - self.run.tests.keys() - self._skip

    @property
    def settled(self) -> int:
        return len(self.run.tests) + len(self.run.files)

    def take(self, event: Event) -> None:
        match event:
            case Loading():
                self._loading = event.path
            case FileEnded():
                self.run.files[event.path] = interpret(event.result, self._count)
            case Collected():
                self._collect(event)
            case Started():
                self.running, self._pinned = event.test, event.pinned
                self.ranks.begin()
                self._records.begin()
            case RankState():
                self.ranks.take(event)
                self._records.take(event)
            case RankRan() | RankCall() | RankReplayed():
                self._records.take(event)
            case Used() | Covered():
                self._usage.take(event)
            case Remark() | Sharing():
                self.ranks.take(event)
            case Finished():
                result = (
                    self.ranks.judge(self._records.added_to(event.result)) if self.running else event.result
                )
                self.running = None
                self.run.tests[event.test] = interpret(result, self._count)
                if event.result.replay_due:
                    self._replay_due.add(event.test)
            case Replayed() if event.test in self._replay_due:
                self._replay_due.remove(event.test)
                self._amend(event.test, event.replays, event.unrecorded)

    def _collect(self, event: Collected) -> None:
        if not self._collected:
            for target in self.open_targets:
                if target.path not in event.files:
                    self.run.files[target.path] = Result(
                        status=Status.SKIPPED, why="pytest finds no test in it"
                    )
            self.run.defined.update(event.tests)
            self.run.passed_over.update(event.passed_over)
        # Ids that hold a random value are gone after a restart.
        for test in self._pending - event.tests.keys():
            self.run.tests[test] = not_run("its id changes from run to run")
        self._collected, self._loading = True, None

    def _amend(self, test: str, replays: Sequence[Replay], unrecorded: Sequence[str]) -> None:
        result = self.run.tests[test]
        update = {"replays": (*result.replays, *replays), "unrecorded": (*result.unrecorded, *unrecorded)}
        self.run.tests[test] = result.model_copy(update=update)

    def end(self, ending: Ending, root: str, seconds: float) -> None:
        """Charge the end of a process to the test or file that it was at, and to nothing else."""
        for test in self._replay_due:
            self._amend(test, (), ["its calls were not replayed: the process ended first"])
        if ending.stop not in (Stop.BUDGET, Stop.STALE, Stop.OFFERED):
            result = _cut_short(ending, root, seconds).model_copy(update={"pinned": self._pinned})
            result = interpret(self.ranks.judge(result), self._count)
            if self.running:
                self.run.tests[self.running] = self._records.added_to(result)
            elif self._loading and (ending.stop or ending.code):
                self.run.files.setdefault(self._loading, result)
        self.running, self._loading, self._replay_due = None, None, set()
        self.ranks.forget()

    def abandon(self, why: str) -> None:
        for target in self.open_targets if not self._collected else ():
            self.run.files[target.path] = not_run(why)
        self.run.tests.update(dict.fromkeys(self._pending, not_run(why)))


def last_words(ending: Ending) -> str:
    """Why a process got nowhere."""
    if ending.stop is Stop.TIMEOUT:
        return "pytest did not get to the tests in time"
    lines = [
        text for line in ending.log.splitlines() if (text := line.removeprefix("INTERNALERROR>").strip())
    ]
    errors = [line for line in lines if _COMPLAINT.search(line) and "usage:" not in line]
    return (errors or lines or [f"pytest ended with {_exit(ending.code)} and no output"])[-1][:500]


def _cut_short(ending: Ending, root: str, seconds: float) -> Result:
    if ending.stop is Stop.FLOOD:
        return not_run("it wrote more output than the sweep accepts")
    if ending.stop is Stop.GARBLED:
        return not_run("the probe's messages were garbled")
    dump = ending.log.rpartition("Fatal Python error")[2]
    frames = tuple(
        Location(path=file.removeprefix(f"{root}/"), line=int(line))
        for file, line in reversed(_FRAME.findall(dump))
        if file.startswith(f"{root}/") and "site-packages" not in file
    )
    if ending.stop is Stop.STUCK:
        return Result(status=Status.TIMED_OUT, failure=Failure(type=HANG, message="", frames=frames))
    if ending.stop is Stop.TIMEOUT:
        failure = Failure(type="Timeout", message=f"it did not end within {seconds:.0f} s", frames=frames)
        return Result(status=Status.TIMED_OUT, failure=failure, seconds=seconds)
    if ending.code == -signal.SIGKILL:
        return not_run("its process was killed, perhaps for lack of memory")
    failure = Failure(type="Crash", message=f"the process ended with {_exit(ending.code)}", frames=frames)
    return Result(status=Status.CRASHED, failure=failure)


def _exit(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
