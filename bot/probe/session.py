"""The stages of pytest's process: it collects, perhaps forks for each count, runs the tests, and replays."""

import errno
import os
import sys
from dataclasses import replace
from typing import Any, NoReturn

from .audit import on_audit
from .instruments import Instruments
from .protocol import ForkServerReady, ProbeJob
from .ranks.lockstep import Lockstep
from .record.recorder import Recorder
from .replay.run import replay_all
from .start.children import Children
from .start.count_server import CountForkServer


class Session:
    def __init__(self, job_file: str, instruments: Instruments, rank: int) -> None:
        job = instruments.job
        self.instruments, self._job_file, self._rank = instruments, job_file, rank
        self._children = Children(job_file)
        self._server = (
            CountForkServer(instruments.seeds) if job.fork_per_count and instruments.seeds else None
        )
        self.is_fork = self._is_collected = False
        instruments.count_queries.before_learning = self.fork_per_count
        self.recorder: Recorder | None = None
        self.lockstep = None
        if job.as_ranks:
            # A module may join the ranks as it loads.
            self._start_recording()
            self.lockstep = Lockstep(instruments.project, instruments.monitor, rank, job.processes)

    @property
    def basetemp(self) -> str:
        return os.path.join(self.instruments.job.scratch, "tmp", f"pytest{self._rank or ''}")

    def fork_per_count(self) -> bool:
        """Becomes a fork server if the process knows no count yet. Returns True in each fork.

        It is called at the last moment at which all counts are alike, so that they share what was imported.
        """
        instruments, server, self._server = self.instruments, self._server, None
        knows_count = instruments.count_queries.learnt or instruments.has_devices or instruments.monitor.joins
        if not server or knows_count or not server.can_fork:
            return self.is_fork
        if request := server.serve(self._job_file, lambda: instruments.channel.send(ForkServerReady())):
            instruments.switch_to(ProbeJob.read(request["job"]))
            self._children.belong_to(request["job"])
            self.is_fork = True
            on_audit(self._refuse_bytecode, "os.mkdir", "open")
        return self.is_fork

    def _refuse_bytecode(self, args: tuple[Any, ...]) -> None:
        """Forks that go on collecting share one tree. Python and pytest go on after this error."""
        if not self._is_collected and "__pycache__" in (path := str(args[0])):
            is_read = isinstance(args[1], (str, type(None))) and not args[2] & (os.O_WRONLY | os.O_RDWR)
            if path.startswith(self.instruments.job.root) and not is_read:
                raise PermissionError(errno.EACCES, "the tree is shared", path)

    def collected(self) -> None:
        self._is_collected, self._server = True, None
        self.instruments.export_count()
        self._start_recording()
        self.instruments.collected()

    def is_time_to_replay(self, now: float) -> bool:
        by = self.instruments.job.replay_by
        return by is not None and now > by and bool(self.recorder and self.recorder.queue.tests)

    def end(self) -> NoReturn:
        instruments, queue = self.instruments, self.recorder and self.recorder.queue
        sys.stdout.flush()
        sys.stderr.flush()
        # A replay is no training.
        instruments.job = replace(instruments.job, training=None)
        if self.lockstep:
            instruments.end()
            self.lockstep.meet()
        # A replay takes all sockets away, and gloo's threads would abort. A fork has none of them.
        if queue and queue.tests and instruments.monitor.is_rank and (pid := os.fork()):
            os.waitpid(pid, 0)
        elif queue:
            replay_all(queue, instruments.job, instruments.channel)
        instruments.end()
        # Threads that a test left behind must not hold up the exit.
        os._exit(0)

    def _start_recording(self) -> None:
        instruments = self.instruments
        if instruments.job.record and not self.recorder:
            self.recorder = Recorder(instruments)
            for adapter in instruments.adapters.values():
                adapter.record(self.recorder)
            instruments.on_becoming_child.append(self.recorder.wrap_project)
