"""Runs one task, in as many probe processes as it takes."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.model import Platform
from bot.policy import Policy
from bot.probe import protocol
from bot.run.collector import ResultCollector, last_words
from bot.run.deadlock import DeadlockDetector
from bot.run.environment import probe_environment
from bot.run.gpus import Gpus, confined
from bot.run.interpreter import Interpreter
from bot.run.plan import Task, file_selection, patience
from bot.run.process import ProbeExit, ProbeProcess, StopReason
from bot.run.results import Grid, Run
from bot.run.scheduler import Priority
from bot.run.script_job import script_job
from bot.run.speedups import Speedup
from bot.run.speedups.detection import Detection
from bot.run.speedups.fork_server import ForkServerClient
from bot.run.speedups.preload import PreloadSpec
from bot.run.topology import Topology
from bot.run.workspace import Workspace

# Importing a large project on a cold disk is slow, and no test's fault.
LOAD_SECONDS = 300
# A repeat that ends in a child process may leave its parent waiting for a result for ever.
SECONDS_AFTER_REPEAT = 3


@dataclass(frozen=True)
class Sweep:
    """What the tasks of one sweep over a commit share."""

    interpreter: Interpreter
    workspace: Workspace
    policy: Policy
    gpus: Gpus | None
    # Gives the reason to run nothing more, if there is one.
    give_up: Callable[[], str]
    packages: Callable[[str], dict[str, list[protocol.OwnPackage]]]
    watched: dict[str, list[tuple[int, int, bool]]]
    nudged: list[str]
    # How training is watched on each topology, if it is.
    training: Callable[[Topology], protocol.TrainingJob | None] = lambda topology: None
    # Calls are replayed as a process ends, which must be before the budget does.
    replay_by: float = 0
    on_result: Callable[[Grid], None] | None = None
    # The seconds that each test took to pass at the smallest count.
    durations: dict[str, float] = field(default_factory=dict)
    # Of a sweep that tries an edit: the seconds that each took to pass there in earlier ones.
    earlier_passes: Mapping[tuple[str, Topology], float] = field(default_factory=dict)

    @property
    def platform(self) -> Platform:
        return self.gpus.platform if self.gpus else Platform.CPU

    def lease(self, count: int) -> AbstractContextManager[dict[str, str]]:
        return self.gpus.lease(count) if self.gpus else nullcontext({})


@dataclass
class BatchState:
    """What the first task of a batch leaves for the others."""

    priority: Priority | None = None
    others_may_start: threading.Event = field(default_factory=threading.Event)
    # The process that has collected the tests, and the task that it did so for.
    server: ForkServerClient | None = None
    task: Task | None = None
    # It is there if the counts may run beside the detection pass.
    detection: Detection | None = None

    def server_for(self, task: Task, preload: PreloadSpec) -> ForkServerClient | None:
        if not self.server or not self.task or self.server.is_spoilt or self.server.preload != preload:
            return None
        is_alike = (task.entries, task.simulate_gpus) == (self.task.entries, self.task.simulate_gpus)
        return self.server if is_alike and not task.as_ranks else None


class TaskRunner:
    def __init__(self, sweep: Sweep, task: Task, batch: BatchState, on_result: Callable[[], object]) -> None:
        self._sweep, self._task, self._batch, self._on_result = sweep, task, batch, on_result
        self._server: ForkServerClient | None = None
        self._pause_file, self._may_fork = Path(), True
        self._follows: Detection | None = None
        self._begin(task.skip)

    def _begin(self, skip: frozenset[str]) -> None:
        self._collector = ResultCollector(replace(self._task, skip=skip), self._sweep.platform)
        self._deadlock = DeadlockDetector(self._collector.ranks)
        self.capabilities = self._collector.capabilities
        self.is_count_unknown, self._has_started = True, False

    @property
    def was_detection_pass(self) -> bool:
        """A detection pass that learns the count before its first test goes on as a plain run."""
        return self._task.detects

    def run(self) -> Run:
        """After a crash, a hang or a timeout, a new process takes up the tests that are left."""
        interpreter, paths = self._sweep.interpreter, [each.path for each in self._task.entries]
        # A self-test runs no conftest.py, so what it finds stale says nothing about the tests.
        preloads = dict(interpreter.preloads) if self._task.self_test else interpreter.preloads
        self._follows = detection if (detection := self._batch.detection) and detection.is_followed else None
        while self._collector.open_entries:
            if why := self._sweep.give_up():
                self._collector.abandon(why)
                break
            settled, preload = self._collector.settled, preloads.get(paths[0], PreloadSpec())
            try:
                with self._sweep.lease(self._task.topology.devices) as lease:
                    ending = self._attempt(preload, lease)
            except OSError as error:
                self._collector.abandon(
                    f"{'it' if self._task.script else 'pytest'} could not be started: {error}"
                )
                break
            if self._follows:
                self._collector.skip |= self._follows.independent()
                self._follows = None
            if ending.stop is StopReason.TREE_WRITTEN:
                interpreter.writers.update(paths)
                self._begin(self._collector.skip)
            elif ending.stop is StopReason.STALE_PRELOAD and preload.modules:
                preloads.update(dict.fromkeys(paths, preload.retried(ending.settings)))
            elif self.was_detection_pass and self._has_started:
                # The pass itself may have caused what ended it. Each count will run what is left.
                self.is_count_unknown &= not (ending.stop or ending.code)
                break
            elif self._collector.settled == settled and ending.stop not in (
                StopReason.BUDGET,
                StopReason.SERVES_FORKS,
            ):
                self._collector.abandon(last_words(ending))
        return self._collector.run

    def take(self, message: protocol.Message) -> None:
        self._collector.take(message)
        match message:
            case protocol.Started():
                self._has_started = True
            case protocol.CountLearnt():
                self.is_count_unknown = False
                if not self._has_started:
                    self._task = replace(self._task, detects=False, serves_forks=False)
                    self._batch.others_may_start.set()
            case protocol.Paused() if self._batch.priority:
                self._batch.priority.give_way()
                self._pause_file.unlink(missing_ok=True)
            case protocol.Finished(outcome=outcome):
                self._on_result()
                self._tell(message.test, outcome)
                if self._task.detects and (detection := self._batch.detection):
                    is_independent = self._collector.run.tests[message.test].count_independent
                    detection.add(message.test, is_independent, bool(self._server) and self._has_started)
                    if detection.is_followed:
                        self._batch.others_may_start.set()
                is_baseline = self._task.topology.devices == self._sweep.policy.counts[0]
                # One rank alone says little of how long several take to start.
                if outcome.status == "passed" and is_baseline and not outcome.wants_launcher:
                    self._sweep.durations[message.test] = outcome.seconds

    def _tell(self, test: str, outcome: protocol.Outcome) -> None:
        """Passes on a result, unless the test will run again in another way."""
        run, is_final = self._collector.run, outcome.count_independent or not self._task.detects
        if (
            self._sweep.on_result
            and is_final
            and test in run.defined
            and (self._task.launch or not outcome.wants_launcher)
        ):
            own = Run({test: run.tests[test]}, defined={test: run.defined[test]})
            self._sweep.on_result(Grid({self._task.topology: own}))

    def stop(self, pid: int | None, quiet_seconds: float) -> StopReason | None:
        if self._sweep.give_up():
            return StopReason.BUDGET
        if self._server and self._server.was_written_to():
            return StopReason.TREE_WRITTEN
        if pid and self._collector.running and self._deadlock.is_deadlocked(pid):
            return StopReason.DEADLOCK
        # Else the budget could end with two batches at one count each, and nothing compared.
        if self._batch.priority and self._batch.priority.is_awaited:
            self._pause_file.touch()
        if self._follows and not self._collector.running:
            quiet_seconds = min(quiet_seconds, self._follows.seconds_over)
        return StopReason.TIMEOUT if quiet_seconds > self._patience() else None

    def _patience(self) -> float:
        running, timeout = self._collector.running, self._sweep.policy.test_timeout
        if running is None:
            return max(LOAD_SECONDS, timeout)
        if self._collector.has_repeat_ended:
            return SECONDS_AFTER_REPEAT
        if earlier := self._sweep.earlier_passes.get((running, self._task.topology)):
            return patience(earlier, 1, timeout)
        # A rerun decides whether a test hangs, and waits the full time.
        known = self._sweep.durations.get(running) if self._task.only is None else None
        return patience(known, self._task.topology.devices, timeout)

    def _attempt(self, preload: PreloadSpec, lease: Mapping[str, str]) -> ProbeExit:
        sweep, project = self._sweep, self._task.entries[0].project
        server = self._server = self._batch.server_for(self._task, preload) if self._may_fork else None
        with ExitStack() as held:
            scratch = held.enter_context(sweep.interpreter.scratch())
            root, job_file = server.root if server else scratch / "tree", scratch / "job.json"
            (scratch / "tmp").mkdir()
            self._pause_file = scratch / "pause"
            if not server:
                sweep.workspace.copy_to(root)
            env = probe_environment(
                os.environ, sweep.policy.env, sweep.interpreter.python, root, project, scratch / "tmp"
            )
            env = preload.applied_to(env) if self._task.self_test else env
            job = self._job(root, scratch / "messages")
            job_file.write_text(json.dumps(job, default=vars))
            messages = held.enter_context((scratch / "messages").open("w+b"))
            log = held.enter_context((scratch / "log").open("a+b"))
            asked = (job_file, root / project, confined(env, lease), log)
            line = held.enter_context(sweep.interpreter.job(preload, *asked, idle=bool(server)))
            line = held.enter_context(server.job(*asked)) if server else line
            ending = (probe := ProbeProcess(line, messages, log)).follow(self)
            if ending.stop is StopReason.SERVES_FORKS and not job.fork_per_count:
                ending = replace(ending, stop=StopReason.GARBLED)
            elif ending.stop is StopReason.SERVES_FORKS:
                self._batch.server = ForkServerClient(job_file, preload, held.pop_all())
                self._batch.task = self._task
                if not job.detect_count_queries:
                    self._batch.others_may_start.set()
        never_started = not probe.has_started and ending.stop is not StopReason.BUDGET
        if server:
            server.is_spoilt |= never_started
            # Another fork would load the file again that has ended this one.
            self._may_fork = self._collector.is_collected
            if ending.stop is not StopReason.BUDGET and server.was_written_to(now=True):
                return replace(ending, stop=StopReason.TREE_WRITTEN)
        elif preload.modules and never_started:
            ending = replace(ending, stop=StopReason.STALE_PRELOAD)
        self._collector.end(ending, str(root), self._patience())
        return replace(ending, log=ending.log.replace(f"{root}/", ""))

    def _job(self, root: Path, messages: Path) -> protocol.ProbeJob:
        task, sweep, policy = self._task, self._sweep, self._sweep.policy
        on_cpu, count = not sweep.platform.is_real_gpu, task.topology.devices
        # A process that is started anew leaves out the files that have failed. Its forks would not know why.
        is_whole = len(self._collector.open_entries) == len(task.entries)
        training = None if task.self_test else sweep.training(task.topology)
        return protocol.ProbeJob(
            root=str(root),
            origin=str(sweep.workspace.origin),
            messages=str(messages),
            count=count,
            hosts=task.topology.hosts,
            training=training,
            script=script_job(task.script, task.topology, messages.parent, training) if task.script else None,
            files={entry.path: file_selection(entry) for entry in self._collector.open_entries},
            packages=sweep.packages(task.entries[0].project),
            pytest_args=list(policy.pytest_args),
            gpu_packages=list(policy.gpu_packages),
            only=None if task.only is None else sorted(task.only),
            done=[*self._collector.run.tests, *self._collector.skip],
            record=task.record,
            watched=sweep.watched,
            nudged=sweep.nudged,
            unequal_data=task.unequal_data,
            replay_counts=[each for each in policy.all_counts if each > 1]
            if task.replay and not sweep.nudged
            else [],
            replayed=list(sweep.durations) if count > policy.counts[0] else [],
            replay_by=sweep.replay_by if sweep.replay_by > time.monotonic() and not task.as_ranks else None,
            on_cpu=on_cpu,
            simulate_gpus=task.simulate_gpus and on_cpu,
            launch=task.launch,
            resized_from=task.resized_from,
            axis="" if task.script else next(iter(dict(task.topology.axes)), ""),
            own_hash_seeds=task.topology.own_hash_seeds,
            pause_file="" if task.as_ranks else str(self._pause_file),
            self_test=task.self_test,
            store=str(sweep.interpreter.store) if Speedup.COMPILED_CODE in task.speedups else "",
            fork_ranks=Speedup.PRELOAD in task.speedups,
            fork_per_count=task.serves_forks and is_whole and not task.as_ranks and not self._batch.server,
            detect_count_queries=task.detects,
            follows=str(self._follows.file) if self._follows and not task.as_ranks else "",
            track_dependencies=task.record and Speedup.CACHE in task.speedups,
        )
