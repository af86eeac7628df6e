"""Installs the probe's hooks in one process, be it pytest's or one that a test starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from . import errors
from .audit import on_audit
from .channel import Channel
from .count_queries import CountQueryDetector
from .dependencies import DependencyTracker
from .frameworks import FRAMEWORKS
from .gpu_stubs import GpuStubs
from .imports import Imports
from .marks import Marks
from .names import is_test_code
from .project import Project
from .protocol import LIFTED, CountLearnt, Outcome, PreloadStale, ProbeJob, Raised
from .ranks.exits import watch_exits
from .ranks.files import WrittenFiles
from .ranks.launcher import LauncherDetector
from .ranks.monitor import RankMonitor
from .ranks.ports import Ports
from .ranks.resizing import resized, widened
from .ranks.spawned import SpawnedRanks
from .record.board import SharedState
from .rewriting import Rewriter
from .script.printing import PrintedNumbers
from .script.progress import Progress
from .start.handover import SCRIPT_VARIABLE
from .start.rank_server import RankForkServer
from .start.seeds import Seeds
from .store import Store

if TYPE_CHECKING:
    from .start.preload import Preloaded

# Loaded with this module, so that a fork server does it once for all of its jobs and ranks.
_ADAPTERS = {name: each.adapter_class() for name, each in FRAMEWORKS.items()}


class Instruments:
    def __init__(self, job: ProbeJob, preloaded: Preloaded | None, is_child: bool) -> None:
        self.job, self.is_child, self.is_preloaded = job, is_child, bool(preloaded)
        self._pytest_pid = None if is_child else os.getpid()
        self.project = Project(job.root, job.scratch)
        self.shared = SharedState(job.scratch)
        self.channel = Channel(job.messages, self.project)
        self._dependencies = DependencyTracker(job, self.channel) if job.track_dependencies else None
        self.store = Store(job.store) if job.store else None
        self.rewriter = Rewriter(self.project)
        if job.resized_from:
            self.rewriter.add(
                is_test_code, lambda tree, path: resized(tree, job.resized_from, job.count, bool(job.axis))
            )
        elif job.axis and job.launch in LIFTED:
            self.rewriter.add(is_test_code, lambda tree, path: widened(tree, job.axis, job.count))
        self.imports = Imports(job, self.store, self.rewriter)
        if preloaded:
            preloaded.install(self.imports.announce, self.give_up_preload)
        self.imports.install()

        self.count_queries = CountQueryDetector(self._on_count_learnt)
        if is_child or not (job.fork_per_count or job.detect_count_queries):
            self.count_queries.give_up()
        self._stubs = GpuStubs(job.gpu_packages if job.on_cpu else (), self.channel, testing=is_child)
        self.launcher_detector = LauncherDetector(self.project, job.files)
        self.monitor = RankMonitor(self.channel, self.describe)
        self.written = WrittenFiles(self)
        self.spawned = None if job.launch or job.script or not job.on_cpu else SpawnedRanks(self)
        self.ports = Ports(self.project, (lambda: self.shared.test) if job.launch == "workers" else None)
        self.marks = (
            Marks(
                job.watched,
                self.channel,
                self.rewriter,
                lambda: self.monitor.size,
                lambda: self.adapters.values(),
            )
            if job.watched
            else None
        )
        # Only in the processes of a launch line, and not in those of its `prepare`.
        is_launched = is_child and SCRIPT_VARIABLE in os.environ
        self.progress = (
            Progress(job, self._look, self.end, self.monitor.leave) if is_launched and job.script else None
        )
        self.is_host = job.launch == "processes" and (
            not is_child or os.environ.get(SCRIPT_VARIABLE) == "first"
        )
        if progress := self.progress:
            os.environ[SCRIPT_VARIABLE] = "later"
            on_audit(lambda args: progress.raised(self.describe(args[2])), "sys.excepthook")
            PrintedNumbers(self.channel, self.monitor)
        # Called in a rank that is forked from the rank server, before its command runs.
        self.on_becoming_child: list[Callable[[], None]] = []
        self.adapters = {name: adapter(FRAMEWORKS[name], self) for name, adapter in _ADAPTERS.items()}

        self.seeds = Seeds(self.imports) if job.on_cpu and not is_child else None
        self._rank_server = (
            RankForkServer(self.project, self.seeds, job.files) if self.seeds and job.fork_ranks else None
        )
        watch_exits(self.project, self.monitor, lambda: os.getpid() != self._pytest_pid, self._leave)
        # Forks that are made before the tests run none of the project's code until they become children.
        os.register_at_fork(after_in_child=lambda: self._begin() if self._stubs.testing else None)
        if is_child:
            self._begin()

    @property
    def has_devices(self) -> bool:
        return any(each.has_devices for each in self.adapters.values())

    @property
    def pinned(self) -> bool:
        return any(each.pinned for each in self.adapters.values())

    def switch_to(self, job: ProbeJob) -> None:
        """Takes up another count's job, in a fork of the process that collected the tests."""
        self.channel.move(self.job.messages, job.messages)
        self.job, self.project.scratch, self._pytest_pid = job, job.scratch, os.getpid()
        self.shared = SharedState(job.scratch)
        for adapter in self.adapters.values():
            adapter.set_count(job.count)

    def export_count(self) -> None:
        for adapter in self.adapters.values():
            adapter.collected()
        self._mind_real_devices()

    def collected(self) -> None:
        self._begin()
        if self.monitor.joins or not self.job.detect_count_queries:
            self.count_queries.give_up()
        self.count_queries.is_detecting = not self.count_queries.knows_count
        # A module that has used a device or joined a group would do so anew in each rank.
        if self._rank_server and not (
            self.monitor.is_rank or self.has_devices or self.count_queries.runs_once
        ):
            self._rank_server.fork(self._become_child)

    def start(self) -> None:
        self._stubs.testing = True
        self.launcher_detector.start()
        self.monitor.start_test(self.job.as_ranks)
        for adapter in self.adapters.values():
            adapter.start()
        if self.marks:
            self.marks.start()
        self.count_queries.start()

    def finish(self, outcome: Outcome, fixtures: Collection[str] = ()) -> Outcome:
        self.count_queries.stop()
        self._stubs.testing = False
        self._mind_real_devices()
        self.written.finish()
        for adapter in self.adapters.values():
            outcome = adapter.finish(outcome)
            if adapter.is_loaded:
                adapter.report()
        return replace(outcome, count_was_asked=self._was_count_asked(fixtures))

    def end(self) -> None:
        if self._dependencies:
            self._dependencies.end()

    def describe(self, error: BaseException) -> Raised:
        raised = errors.describe(error, self.project)
        for adapter in self.adapters.values():
            raised = adapter.explain(error, raised)
        return raised

    def give_up_preload(self, settings: Mapping[str, str | None]) -> None:
        """Has the job started again: with these variables set first, or else with nothing imported ahead."""
        self.channel.send(PreloadStale(dict(settings)))
        os._exit(0)

    def _was_count_asked(self, fixtures: Collection[str] = ()) -> bool:
        return self.count_queries.has_reached(fixtures) or not self.job.on_cpu

    def _mind_real_devices(self) -> None:
        # Nothing watches what is asked of a framework on real GPUs.
        if not self.job.on_cpu and sys.modules.keys() & {*FRAMEWORKS, "tensorflow"}:
            self.count_queries.give_up()

    def _begin(self) -> None:
        if self._dependencies:
            self._dependencies.begin()

    def _look(self) -> tuple[int, Outcome]:
        outcome = Outcome(status="passed", count_was_asked=self._was_count_asked())
        for adapter in self.adapters.values():
            outcome = adapter.finish(outcome)
        return max(self.monitor.size, 1), outcome

    def _leave(self) -> None:
        self.end()
        if self.progress:
            self.progress.save()
        self.monitor.leave()

    def _on_count_learnt(self) -> None:
        if os.getpid() == self._pytest_pid and (self.job.fork_per_count or self.job.detect_count_queries):
            self.channel.send(CountLearnt())

    def _become_child(self) -> None:
        self._stubs.testing = True
        self._begin()
        for callback in self.on_becoming_child:
            callback()
