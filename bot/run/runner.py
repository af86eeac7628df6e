"""Runs one task: some files at one count, in as many probe processes as it takes."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.model import Platform, Status
from bot.policy import Policy
from bot.probe.job import Job
from bot.run.environment import probe_environment
from bot.run.events import Event, Finished, Held, Met, Started
from bot.run.fallback import verified
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.ledger import OUT_OF_TIME, Ledger, last_words
from bot.run.plan import Task, file_job, patience
from bot.run.process import Ending, Probe, Stop
from bot.run.results import Run
from bot.run.standstill import Standstill
from bot.run.template import Template
from bot.run.turns import Turn
from bot.run.warmth import Warmth
from bot.run.workspace import Workspace

# Importing a large project on a cold disk is slow, and no test's fault.
LOAD_SECONDS = 300


@dataclass(frozen=True)
class Stage:
    """What all tasks of one sweeper share."""

    interpreter: Interpreter
    workspace: Workspace
    policy: Policy
    gpus: Gpus | None
    # Seconds that each test took to pass at the smallest count.
    durations: dict[str, float] = field(default_factory=dict)
    # Calls are replayed as a process ends, which must be before the budget does.
    replay_by: float = 0

    @property
    def platform(self) -> Platform:
        return self.gpus.platform if self.gpus else Platform.CPU

    def lease(self, count: int) -> AbstractContextManager[dict[str, str]]:
        return self.gpus.lease(count) if self.gpus else nullcontext({})


@dataclass
class Common:
    """What the first task of a batch leaves for the others."""

    others_may_start: threading.Event = field(default_factory=threading.Event)
    template: Template | None = None
    # The task that the template was made for.
    task: Task | None = None
    turn: Turn | None = None

    def template_for(self, task: Task, warmth: Warmth) -> Template | None:
        if not self.template or not self.task or self.template.is_spoilt or self.template.warmth != warmth:
            return None
        is_alike = (task.targets, task.cuda) == (self.task.targets, self.task.cuda) and not task.launched
        return self.template if is_alike else None


class Runner:
    def __init__(
        self,
        stage: Stage,
        task: Task,
        common: Common,
        give_up: Callable[[], bool],
        on_result: Callable[[], None],
    ) -> None:
        self._stage, self._task, self._common = stage, task, common
        self._give_up, self._on_result = give_up, on_result
        self._template: Template | None = None
        self._hold = Path()
        self._begin()

    def _begin(self) -> None:
        task = self._task
        self._ledger = Ledger(task.targets, task.count, task.launched, task.skip)
        self._standstill = Standstill(self._ledger.ranks)
        self.is_count_unknown, self._has_started = True, False

    @property
    def has_scouted(self) -> bool:
        """A scout that meets the count before its first test goes on as a plain run."""
        return self._task.scouts

    def run(self) -> Run:
        """After a crash, a hang or a timeout a new process takes up the tests that are left."""
        warmths = self._stage.interpreter.warmths
        while self._ledger.open_targets:
            if self._give_up():
                self._ledger.abandon(OUT_OF_TIME)
                break
            settled, warmth = self._ledger.settled, warmths.get(self._task.targets[0].path, Warmth())
            try:
                with self._stage.lease(self._task.count) as lease:
                    ending = self._attempt(warmth, lease)
            except OSError as error:
                self._ledger.abandon(f"pytest could not be started: {error}")
                break
            if ending.stop is Stop.CROWDED:
                self._stage.interpreter.writers.update(target.path for target in self._task.targets)
                self._begin()
            elif ending.stop is Stop.STALE and warmth.modules:
                warmths.update(
                    {target.path: warmth.retried(ending.settings) for target in self._task.targets}
                )
            elif self.has_scouted and self._has_started:
                # What stopped a scout may be its own doing. The counts will run what is left.
                self.is_count_unknown &= not (ending.stop or ending.code)
                break
            elif self._ledger.settled == settled and ending.stop not in (Stop.BUDGET, Stop.OFFERED):
                self._ledger.abandon(last_words(ending))
        return self._ledger.run

    def take(self, event: Event) -> None:
        event = verified(event, self._stage.platform, self._task.count)
        self._ledger.take(event)
        self._has_started |= isinstance(event, Started)
        if isinstance(event, Met):
            self.is_count_unknown = False
            if not self._has_started:
                self._task = replace(self._task, scouts=False, offers=False)
                self._common.others_may_start.set()
        if isinstance(event, Held) and self._common.turn:
            self._common.turn.give_way()
            self._hold.unlink(missing_ok=True)
        if isinstance(event, Finished):
            self._on_result()
            is_baseline = self._task.count == self._stage.policy.counts[0]
            # One rank alone says little of how long several take to start.
            if event.result.status is Status.PASSED and is_baseline and not event.result.wants_launcher:
                self._stage.durations[event.test] = event.result.seconds

    def stop(self, pid: int | None, quiet_seconds: float) -> Stop | None:
        if self._give_up():
            return Stop.BUDGET
        if self._template and self._template.was_written_to():
            return Stop.CROWDED
        if pid and self._ledger.running and self._standstill.has_come(pid):
            return Stop.STUCK
        # Else the budget could end with two batches at one count each, and nothing compared.
        if self._common.turn and self._common.turn.is_awaited:
            self._hold.touch()
        return Stop.TIMEOUT if quiet_seconds > self._patience() else None

    def _patience(self) -> float:
        running, timeout = self._ledger.running, self._stage.policy.test_timeout
        if running is None:
            return max(LOAD_SECONDS, timeout)
        # A rerun decides whether a test hangs, and waits the full time.
        known = self._stage.durations.get(running) if self._task.only is None else None
        return patience(known, self._task.count, timeout)

    def _attempt(self, warmth: Warmth, lease: Mapping[str, str]) -> Ending:
        stage, project = self._stage, self._task.targets[0].project
        template = self._template = self._common.template_for(self._task, warmth)
        with ExitStack() as held:
            scratch = held.enter_context(stage.interpreter.scratch())
            root, job_file = template.root if template else scratch / "tree", scratch / "job.json"
            (scratch / "tmp").mkdir()
            self._hold = scratch / "hold"
            if not template:
                stage.workspace.copy_to(root)
            python = stage.interpreter.python
            env = probe_environment(os.environ, stage.policy.env, python, root, project, scratch / "tmp")
            job = self._job(root, scratch / "events")
            job_file.write_text(json.dumps(vars(job)))
            events = held.enter_context((scratch / "events").open("w+b"))
            log = held.enter_context((scratch / "log").open("a+b"))
            asked = (job_file, root / project, env | dict(lease), log)
            line = held.enter_context(stage.interpreter.job(warmth, *asked, idle=bool(template)))
            line = held.enter_context(template.job(*asked)) if template else line
            ending = (probe := Probe(line, events, log)).follow(self)
            if ending.stop is Stop.OFFERED and not job.offers:
                ending = replace(ending, stop=Stop.GARBLED)
            elif ending.stop is Stop.OFFERED:
                self._common.template = Template(job_file, warmth, held.pop_all())
                self._common.task = self._task
                if not job.scouts:
                    self._common.others_may_start.set()
        if template:
            template.is_spoilt |= not probe.has_started and ending.stop is not Stop.BUDGET
            if ending.stop is not Stop.BUDGET and template.was_written_to(now=True):
                return replace(ending, stop=Stop.CROWDED)
        elif warmth.modules and not probe.has_started and ending.stop is not Stop.BUDGET:
            ending = replace(ending, stop=Stop.STALE)
        self._ledger.end(ending, str(root), self._patience())
        return replace(ending, log=ending.log.replace(f"{root}/", ""))

    def _job(self, root: Path, events: Path) -> Job:
        task, policy, platform = self._task, self._stage.policy, self._stage.platform
        return Job(
            root=str(root),
            origin=str(self._stage.workspace.origin),
            events=str(events),
            count=task.count,
            files={target.path: file_job(target) for target in self._ledger.open_targets},
            pytest_args=list(policy.pytest_args),
            gpu_packages=list(policy.gpu_packages),
            only=None if task.only is None else sorted(task.only),
            done=[*self._ledger.run.tests, *task.skip],
            record=task.record,
            replay_counts=[count for count in policy.all_counts if count > 1] if task.replay else [],
            replayed=list(self._stage.durations) if task.count > policy.counts[0] else [],
            platform=platform if platform.is_real_gpu else Platform.CPU,
            cuda=task.cuda and not platform.is_real_gpu,
            launched=task.launched,
            store=str(self._stage.interpreter.store) if task.shortcuts else "",
            offers=task.offers and not task.launched and not self._common.template,
            scouts=task.scouts,
            traces=task.record and policy.shortcuts and not self._stage.gpus,
            hold="" if task.launched else str(self._hold),
            replay_by=by if (by := self._stage.replay_by) > time.monotonic() and not task.launched else None,
        )
