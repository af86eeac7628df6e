"""All that the probe puts into a process, be it pytest's or a rank's."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from . import failure
from .cuda.blame import blame
from .cuda.simulation import Cuda
from .imports import Imports
from .jax_devices import JaxDevices
from .job import Channel, Job, Project
from .old_torch import is_old, refuse_ranks
from .programs import share_programs
from .ranks.addresses import Addresses
from .ranks.collectives import Collectives
from .ranks.endings import watch_endings
from .ranks.groups import Groups
from .ranks.launched import Wishes
from .ranks.member import Member
from .reach import Reach
from .stand_ins import StandIns
from .start.seeds import Seeds
from .start.twin import Twin
from .store import Store
from .usage import Usage
from .witness import Witness

if TYPE_CHECKING:
    from .start.preload import Preloaded


class Instruments:
    def __init__(self, job: Job, preloaded: Preloaded | None, is_child: bool) -> None:
        self.job = job
        self.project, self.channel = Project(job.root, job.scratch), Channel(job.events)
        self._usage = Usage(job, self.project, self.channel) if job.traces else None
        store = Store(job.store) if job.store else None
        self.imports = Imports(job.root, job.origin, store)
        if preloaded:
            preloaded.install(self.imports.announce, self.give_up_preload)
        self.imports.install()
        self._witness, self._simulates = Witness(self.project, self.channel), job.platform == "cpu"
        self._pytest_pid = None if is_child else os.getpid()
        self.reach, self.wishes = Reach(self._on_met), Wishes(self.project, job.files)
        if is_child or not (job.offers or job.scouts):
            self.reach.give_up()
        if store and self._simulates:
            self.imports.after("jax._src.compiler", partial(share_programs, store))
        # A child that sets its own count for JAX keeps it.
        self.jax = (
            JaxDevices(job.count, self.imports, self.reach) if self._simulates and not is_child else None
        )
        self._stand_ins = StandIns(job.gpu_packages, self._witness)
        self._stand_ins.testing = is_child
        if self._simulates:
            self._stand_ins.install()
        self._cuda = Cuda(job.count, self.imports, self._witness, self.reach.asked) if job.cuda else None
        self.member = Member(self._witness, self.describe)
        self._groups = Groups(self.project, self.member, self._cuda)
        self.collectives = Collectives(self._witness, self.member, self._groups, self._cuda)
        self._addresses = Addresses(self.project)
        self._addresses.install_sockets()
        self.imports.after("torch", self._watch_ranks)
        self.seeds = Seeds(self.imports) if self._simulates and not is_child else None
        self._twin = Twin(self.project, self.seeds, job.files) if self.seeds else None
        # Called in a rank that is forked from the twin, before its command runs.
        self.on_becoming_child: list[Callable[[], None]] = []
        watch_endings(self.project, self.member, lambda: os.getpid() != self._pytest_pid, self._leave)
        # Forks that are made before the tests run none of the project's code until they become children.
        os.register_at_fork(after_in_child=lambda: self.begin() if self._stand_ins.testing else None)
        if is_child:
            self.begin()

    def begin(self) -> None:
        if self._usage:
            self._usage.begin()

    def end(self) -> None:
        if self._usage:
            self._usage.end()

    def _leave(self) -> None:
        self.end()
        self.member.leave()

    def _on_met(self) -> None:
        if os.getpid() == self._pytest_pid and (self.job.offers or self.job.scouts):
            self.channel.send("met")

    @property
    def is_of_no_count(self) -> bool:
        has_devices = (self.jax and self.jax.actual()) or (self._cuda and self._cuda.is_in_use)
        return not (self.reach.learnt or has_devices or self.member.joins)

    def take_up(self, job: Job) -> None:
        """In a fork of a template."""
        self.channel.move(self.job.events, job.events)
        self.job, self.project.scratch, self._pytest_pid = job, job.scratch, os.getpid()
        if self.jax:
            self.jax.recount(job.count)
        if self._cuda:
            self._cuda.recount(job.count)

    def collected(self) -> None:
        self.begin()
        if self.member.joins or not self.job.scouts:
            self.reach.give_up()
        self.reach.is_scouting = not self.reach.has_met
        # A module that has used a device or joined a group would do so anew in each rank.
        is_used = self.member.is_rank or (self._cuda and self._cuda.is_in_use)
        if self._twin and not is_used and not self.reach.is_scouting:
            self._twin.fork(self._become_child)

    def _become_child(self) -> None:
        self._stand_ins.testing = True
        self.begin()
        for callback in self.on_becoming_child:
            callback()

    @property
    def is_in_group(self) -> bool:
        return bool(self._groups.by_name)

    def start(self, test: str, item: object) -> None:
        self._stand_ins.testing = True
        self._witness.reset()
        self.wishes.start()
        self.member.resume(anew=self.is_in_group)

    def finish(self) -> dict[str, object]:
        self._stand_ins.testing = False
        return {"cuda": bool(self._cuda and self._cuda.placement)}

    def describe(self, error: BaseException) -> dict[str, object]:
        simulated = self._cuda and self._cuda.is_in_use
        why = blame(error, self.project, self._witness.invented) if simulated else None
        return {**failure.describe(error, self.project), "needs_gpu": why}

    def give_up_preload(self, settings: Mapping[str, str | None]) -> None:
        """The sweep starts the job again: with these settings made first, or else with nothing imported."""
        self.channel.send("stale", settings=settings)
        os._exit(0)

    def _watch_ranks(self, torch: Any) -> None:
        if not hasattr(getattr(torch, "distributed", None), "ProcessGroup"):
            return
        if is_old(torch):
            if self._simulates:
                refuse_ranks(torch, self._witness)
        else:
            self._addresses.install_stores(torch.distributed)
            self._groups.install(torch)
            if self._simulates:
                self.collectives.install(torch)
