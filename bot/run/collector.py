"""Turns the messages of a task's probe processes, and how each process ended, into results."""

import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from bot.model import Location, Platform, Status
from bot.probe import protocol
from bot.probe.frameworks import FRAMEWORKS
from bot.run.failure import Failure, FailureKind
from bot.run.fixture_ranks import FixtureRanks
from bot.run.joint_calls import joined
from bot.run.limits import interpret
from bot.run.plan import Task
from bot.run.process import ProbeExit, StopReason
from bot.run.ranks import RankMessage, RankTracker
from bot.run.results import Run, RunResult, entry_id, not_run
from bot.run.speedups.dependencies import Dependencies
from bot.run.topology import Topology
from bot.run.training import Training, TrainingTracker
from bot.selection.entries import PytestEntry

OUT_OF_TIME = "the time budget ran out"
_SIGNALS = (
    protocol.RepeatEnded,
    protocol.SizeOverruled,
    protocol.FileOverwritten,
    protocol.WrapperSaved,
    protocol.CopiesDiffer,
    protocol.HostAsked,
)
_NO_STEP = "and made no update of the weights; have it do less before its first step, or raise `test_timeout`"
_COMPLAINT = re.compile(r"(error|exception|warning):", re.IGNORECASE)
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)


class ResultCollector:
    def __init__(self, task: Task, platform: Platform) -> None:
        self._task, self._platform, self.skip = task, platform, task.skip
        self.run, self.ranks = Run(), RankTracker(task.topology.devices, task.as_ranks)
        self._recorded, self._dependencies = _TestRecords(), Dependencies()
        self.run.dependencies = {entry.path: [self._dependencies] for entry in task.entries}
        self.capabilities: dict[str, protocol.Capabilities] = {}
        self.is_collected = self._pinned = self._has_stepped = False
        self._loading: str | None = None
        self._replay_due: set[str] = set()
        self._fixtures, self._rank_changes = FixtureRanks(), 0
        self.running: str | None = None
        self._reached_on_import: dict[protocol.Reached, None] = {}
        for entry in task.entries:
            if entry.path.encode(errors="replace").decode() != entry.path:
                self.run.files[entry.path] = not_run("its name is not UTF-8")

    @property
    def open_entries(self) -> list[PytestEntry]:
        """The files with work left."""
        pending = set(map(entry_id, self._pending))
        unsettled = [entry for entry in self._task.entries if entry.path not in self.run.files]
        return [entry for entry in unsettled if not self.is_collected or entry.path in pending]

    @property
    def _pending(self) -> set[str]:
        return self.run.defined.keys() - self.run.tests.keys() - self.skip

    @property
    def has_repeat_ended(self) -> bool:
        return protocol.RepeatEnded in self._recorded.signals

    @property
    def settled(self) -> int:
        return len(self.run.tests) + len(self.run.files)

    def take(self, message: protocol.Message) -> None:
        self._recorded.take(message)
        self._has_stepped |= isinstance(message, protocol.Stepped)
        match message:
            case _ if isinstance(message, RankMessage):
                self.ranks.take(message)
            case protocol.Loading():
                self._loading = message.path
            case protocol.FileEnded():
                self.run.files[message.path] = self._interpreted(self._result(message.outcome))
            case protocol.Collected():
                self._collect(message)
            case protocol.Started():
                self.running, self._pinned = message.test, message.pinned
                self.ranks.begin()
                self._rank_changes = 0
            case protocol.FixtureReady():
                self._note_fixture(message.name)
            case protocol.Reached() if not self.is_collected or self._loading:
                self._reached_on_import[message] = None
            case protocol.DependsOn() | protocol.ProcessEnded():
                self._dependencies.take(message)
            case protocol.Capabilities():
                self.capabilities[message.framework] = message.joined(
                    self.capabilities.get(message.framework)
                )
            case protocol.Finished():
                result = self._result(message.outcome)
                result = self._with_ranks(result) if self.running else result
                result = self._fixtures.added_to(result, message.outcome.fixtures)
                self.running, self.run.tests[message.test] = None, self._interpreted(result)
                self._replay_due.update([message.test] if message.outcome.replay_due else ())
            case protocol.Replayed() if message.test in self._replay_due:
                self._replay_due.remove(message.test)
                self._amend(message.test, message.replays, message.unrecorded)

    def end(self, ending: ProbeExit, root: str, seconds: float) -> None:
        """Charges the end of a process to the test or file that it was at, and to nothing else."""
        for test in self._replay_due:
            self._amend(test, (), ["its calls were not replayed: the process ended first"])
        if ending.stop not in (StopReason.BUDGET, StopReason.STALE_PRELOAD, StopReason.SERVES_FORKS):
            result = replace(_cut_short(ending, root, seconds), pinned=self._pinned, launch=self._task.launch)
            result = self._interpreted(self.ranks.judge(result))
            if self.running:
                self.run.tests[self.running] = self._recorded.added_to(result)
            elif self._loading and (ending.stop or ending.code):
                self.run.files.setdefault(self._loading, result)
        self.running, self._loading, self._replay_due = None, None, set()
        self.ranks.forget()

    def abandon(self, why: str) -> None:
        for entry in self.open_entries if not self.is_collected else ():
            self.run.files[entry.path] = not_run(why)
        self.run.tests.update(dict.fromkeys(self._pending, not_run(why)))

    def _result(self, outcome: protocol.Outcome) -> RunResult:
        counts = (each.count for each in outcome.backends if not FRAMEWORKS[each.framework].uses_ranks)
        return RunResult(
            **{each.name: getattr(outcome, each.name) for each in fields(protocol.Observations)},
            status=Status(outcome.status),
            gap=outcome.status == "not-run",
            launch=self._task.launch,
            reached=tuple(self._reached_on_import),
            failure=Failure.of(outcome.raised, self._task.topology.devices) if outcome.raised else None,
            seen=next(map(Topology, counts), None),
        )

    def _note_fixture(self, name: str) -> None:
        has_ranks, self._rank_changes = self.ranks.changes > self._rank_changes, self.ranks.changes
        self._fixtures.note(name, self._with_ranks(RunResult(status=Status.PASSED)) if has_ranks else None)

    def _with_ranks(self, result: RunResult) -> RunResult:
        return self.ranks.judge(self._recorded.added_to(result))

    def _interpreted(self, result: RunResult) -> RunResult:
        result = replace(result, capabilities=tuple(self.capabilities.values()))
        result = interpret(result, self._task.topology, self._platform)
        return self._of_script(result) if self._task.script else result

    def _of_script(self, result: RunResult) -> RunResult:
        ran = (Location(*each) for each in sorted(self._dependencies.ran))
        result = replace(result, ran=tuple(dict.fromkeys((*result.ran, *ran))))
        steps = self._task.script.script.stops_after if self._task.script else 0
        if (training := result.training) and 0 < steps <= result.steps:
            result = replace(result, training=replace(training, is_stopped=True))
        is_told = bool(self._task.script and "{count}" in self._task.script.script.run)
        is_alone = not (result.ranks or result.seen or result.count_was_asked or is_told)
        if result.status is Status.PASSED and is_alone and self._task.topology.devices > 1:
            why = "it ran as one process and never asked for the devices; start it with its launcher"
            return replace(result, status=Status.NOT_RUN, why=why, gap=True, wants_launcher=True)
        if result.failure and result.failure.kind is FailureKind.TIMEOUT and not self._has_stepped:
            said = f"{result.failure.message}, {_NO_STEP}"
            return replace(result, failure=replace(result.failure, message=said))
        return result

    def _collect(self, message: protocol.Collected) -> None:
        if not self.is_collected:
            for entry in self.open_entries:
                if entry.path not in message.files:
                    self.run.files[entry.path] = RunResult(
                        status=Status.SKIPPED, why="pytest finds no test in it"
                    )
            self.run.defined.update(message.tests)
            self.run.unselected.update(message.unselected)
        # Ids that hold a random value are gone after a restart.
        for test in self._pending - message.tests.keys():
            self.run.tests[test] = not_run("its id changes from run to run")
        self.is_collected, self._loading = True, None

    def _amend(self, test: str, replays: Sequence[protocol.Replay], unrecorded: Sequence[str]) -> None:
        old = self.run.tests[test]
        self.run.tests[test] = replace(
            old, replays=(*old.replays, *replays), unrecorded=(*old.unrecorded, *unrecorded)
        )


class _TestRecords:
    """What the processes of the running test have sent before its end."""

    def __init__(self) -> None:
        # By pid. Ranks may outlive a test.
        self._ranks: dict[int, protocol.RankState] = {}
        self._phases: list[Training | None] = []
        # A script's checkpoint is written in an earlier phase than the one that judges it.
        self._reached_in_phases: dict[protocol.Reached, None] = {}
        self._begin()

    def _begin(self) -> None:
        self._training = TrainingTracker()
        # Of the messages that only say that something has happened, the first of each kind.
        self.signals: dict[type[protocol.Message], Any] = {}
        self._ran: dict[Location, None] = {}
        self._reached = dict(self._reached_in_phases)
        # By point, whether the weights had been updated when it first ran.
        self._is_late: dict[protocol.Point, bool] = {}
        self._has_trained = False
        self._of_script: list[protocol.Message] = []
        self._replays: dict[protocol.Replay, None] = {}
        self._unrecorded: dict[str, None] = {}
        # By world and its size, then by call, then by rank.
        self._worlds: dict[tuple[str, int], dict[tuple[str, int], dict[int, protocol.RankCall]]] = {}

    def take(self, message: protocol.Message) -> None:
        match message:
            case protocol.Started():
                self._begin()
            case protocol.RankState():
                self._ranks[message.pid] = message
                if message.world:
                    self._worlds.setdefault((message.world, message.size), defaultdict(dict))
            case protocol.Reached():
                self._reached[message] = None
                self._is_late.setdefault(message.point, self._has_trained)
            case protocol.Trained():
                self._has_trained |= bool(message.step)
                self._training.take(message)
            case protocol.ScriptCall() | protocol.Printed():
                self._of_script.append(message)
            case protocol.PhaseEnded():
                self._phases.append(self._training.training())
                self._reached_in_phases = self._reached
            case _ if isinstance(message, _SIGNALS):
                self.signals.setdefault(type(message), message)
            case protocol.RankRan():
                self._ran[message.place] = None
            case protocol.Replayed(test=""):
                self._replays |= dict.fromkeys(message.replays)
                self._unrecorded |= dict.fromkeys(message.unrecorded)
            case protocol.RankCall() if (sender := self._ranks.get(message.pid)) and sender.rank is not None:
                calls = self._worlds.setdefault((sender.world, sender.size), defaultdict(dict))
                calls[message.function, message.number][sender.rank] = message

    def _in_its_world(self, reached: protocol.Reached) -> protocol.Reached:
        """What a process ran on its way to becoming a rank, it ran as one of that many."""
        joined = self._ranks.get(reached.pid)
        return replace(reached, ranks=reached.ranks or (joined.size if joined else 0), pid=0)

    def added_to(self, result: RunResult) -> RunResult:
        worlds = [(size, calls) for (_, size), calls in self._worlds.items() if calls]
        training, is_size_overruled = self._training.training(), protocol.SizeOverruled in self.signals
        if training and self._phases:
            saved, control = (each.ranks if each else {} for each in [*self._phases, None][:2])
            training = replace(training, saved=saved, control=control)
        return replace(
            result,
            is_size_overruled=is_size_overruled,
            host_was_asked=protocol.HostAsked in self.signals,
            overwritten=self.signals.get(protocol.FileOverwritten),
            unequal_copies=self.signals.get(protocol.CopiesDiffer),
            saved_wrapper=self.signals.get(protocol.WrapperSaved),
            # The project shares out the data, and scales gradients, for the size that it believes in.
            training=None if is_size_overruled else training,
            ran=tuple(dict.fromkeys((*result.ran, *self._ran))),
            calls=(
                *result.calls,
                *(each.call for each in self._of_script if type(each) is protocol.ScriptCall),
            ),
            printed=tuple(each for each in self._of_script if type(each) is protocol.Printed),
            joint_calls=tuple(
                joined([by_rank[rank] for rank in sorted(by_rank)], world)
                for world, (size, calls) in enumerate(worlds)
                for by_rank in calls.values()
                if len(by_rank) == size
            ),
            replays=(*result.replays, *self._replays),
            reached=tuple(dict.fromkeys(map(self._in_its_world, (*result.reached, *self._reached)))),
            reached_late=tuple(point for point, is_late in self._is_late.items() if is_late),
            unrecorded=(*result.unrecorded, *self._unrecorded),
        )


def last_words(ending: ProbeExit) -> str:
    """Says why a process got nowhere, from its output."""
    if ending.stop is StopReason.TIMEOUT:
        return "pytest did not get to the tests in time"
    lines = [
        text for line in ending.log.splitlines() if (text := line.removeprefix("INTERNALERROR>").strip())
    ]
    errors = [line for line in lines if _COMPLAINT.search(line) and "usage:" not in line]
    return (errors or lines or [f"pytest ended with {_exit(ending.code)} and no output"])[-1][:500]


def _frames(dump: str, root: str) -> tuple[Location, ...]:
    return tuple(
        Location(path=file.removeprefix(f"{root}/"), line=int(line))
        for file, line in reversed(_FRAME.findall(dump))
        if file.startswith(f"{root}/") and "site-packages" not in file
    )


def _cut_short(ending: ProbeExit, root: str, seconds: float) -> RunResult:
    if ending.stop is StopReason.FLOOD:
        return not_run("it wrote more output than the sweep accepts")
    if ending.stop is StopReason.GARBLED:
        return not_run("the probe's messages were garbled")
    dump = ending.log.rpartition("Fatal Python error")[2]
    # The dump has all threads. A crash is that of the current one, but any may be the one that hangs.
    crashed = "" if ending.stop else dump.partition("Current thread")[2].partition("\n\n")[0]
    frames = _frames(crashed, root) or _frames(dump, root)
    if ending.stop is StopReason.DEADLOCK:
        return RunResult(status=Status.TIMED_OUT, failure=Failure(FailureKind.DEADLOCK, frames=frames))
    if ending.stop is StopReason.TIMEOUT:
        failure = Failure(
            FailureKind.TIMEOUT, message=f"it did not end within {seconds:.0f} s", frames=frames
        )
        return RunResult(status=Status.TIMED_OUT, failure=failure, seconds=seconds)
    if ending.code == -signal.SIGKILL:
        return not_run(protocol.KILLED)
    failure = Failure(
        FailureKind.CRASH, message=f"the process ended with {_exit(ending.code)}", frames=frames
    )
    return RunResult(status=Status.CRASHED, failure=failure)


def _exit(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
