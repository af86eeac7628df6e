"""The stages of pytest's process: it collects, perhaps forks for each count, runs the tests, and replays."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any, NoReturn, Protocol

from .instruments import Instruments
from .job import Job
from .ranks.lockstep import Lockstep
from .real_devices import RealDevices
from .record.ranks.recorder import RankRecorder
from .record.recorder import Recorder
from .replay.play import replay_all
from .replay.tape import Tape
from .start.children import Children
from .start.template import Template


class Observer(Protocol):
    def start(self, test: str, item: Any) -> None: ...

    def finish(self) -> dict[str, object]:
        """Fields to add to the test's result."""


class Session:
    def __init__(self, job_file: str, instruments: Instruments, rank: int) -> None:
        job = instruments.job
        self.instruments, self._job_file, self._rank = instruments, job_file, rank
        self._children = Children(job_file)
        self._template = Template(instruments.seeds) if job.offers and instruments.seeds else None
        self.is_fork = False
        self.devices = instruments.jax or RealDevices(instruments.reach)
        self.observers: list[Observer] = [
            instruments,
            self.devices if isinstance(self.devices, RealDevices) else instruments.reach,
        ]
        self._tape: Tape | None = None
        self.lockstep = None
        if job.launched:
            # A module may join the ranks as it loads.
            self._record()
            self.lockstep = Lockstep(instruments.project, instruments.member, rank, job.count)

    @property
    def basetemp(self) -> str:
        return os.path.join(self.instruments.job.scratch, "tmp", f"pytest{self._rank or ''}")

    def part_ways(self) -> bool:
        """Becomes a template if it can, and then returns True in each of its forks."""
        instruments, template, self._template = self.instruments, self._template, None
        if not template or not instruments.is_of_no_count or not template.can_fork:
            return False
        if request := template.serve(self._job_file, partial(instruments.channel.send, "offered")):
            instruments.take_up(Job.read(request["job"]))
            self._children.belong_to(request["job"])
            self.is_fork = True
        return self.is_fork

    def collected(self) -> None:
        self._record()
        self.instruments.collected()

    def _record(self) -> None:
        instruments, job = self.instruments, self.instruments.job
        if job.record and not self._tape:
            reach = instruments.reach
            self._tape = Tape(job, instruments.project)
            ranks = RankRecorder(job, instruments, is_child=False)
            recorder = Recorder(
                job,
                instruments.project,
                instruments.imports,
                self._tape,
                ranks,
                lambda: reach.is_scouting and not reach.has_met,
            )
            self.observers.insert(0, recorder)
            instruments.on_becoming_child.append(recorder.wrap_project)

    def is_time_to_replay(self, now: float) -> bool:
        by = self.instruments.job.replay_by
        return by is not None and now > by and bool(self._tape and self._tape.tests)

    def end(self) -> NoReturn:
        instruments, tape = self.instruments, self._tape
        sys.stdout.flush()
        sys.stderr.flush()
        if self.lockstep:
            instruments.end()
            self.lockstep.meet()
        # A replay takes all sockets away, and gloo's threads would abort. A fork has none of them.
        if tape and tape.tests and instruments.member.is_rank and (pid := os.fork()):
            os.waitpid(pid, 0)
        elif tape:
            replay_all(tape, instruments.job, instruments.project, instruments.channel)
        instruments.end()
        # Threads that a test left behind must not hold up the exit.
        os._exit(0)
