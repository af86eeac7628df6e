"""Judges ranks that a test gives the same data, whose replicas stay equal even if nothing reduces a gradient.

They train again with unequal gradients. Ranks of a tensor-parallel group then drift apart too, and so do
those of a library that leaves the reduction to its caller. So this says nothing without the base.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bot.diagnose.evidence import Entries, Rerun
from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.replicas import DriftingReplicas
from bot.model import Level
from bot.rules.changed_code import WatchedFunction
from bot.run.repeats import ALONE
from bot.run.requests import Mode
from bot.run.results import Grid
from bot.run.topology import Topology


@dataclass(frozen=True, eq=False, kw_only=True)
class UnreducedGradient(DriftingReplicas):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        """Suspects all such training, until the rerun."""
        steps = [each.steps for each in trial.training.ranks.values()]
        is_pytorchs = all(own and own[0].rates for own in steps)
        has_equal_data = is_pytorchs and len({own[0].data for own in steps}) == 1
        if trial.topology.is_plain and has_equal_data and DriftingReplicas.judge(trial) is True:
            return Fault("", steps[0][0].frames)
        return False

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for each in super().detect(grid, entries, counted):
            yield replace(each, failing=(each.example,))

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        return not all(each.is_new for each in changed)

    @property
    def on_base(self) -> Rerun:
        """One device tells replicas from shards."""
        return Rerun(Mode.UNEQUAL_GRADIENTS, (ALONE, self.example))

    def _verdict(self, grid: Grid) -> Fault | bool:
        """The test's own assertions need not hold for gradients that it did not choose."""
        row = grid.row(self.test)
        training = row[self.example].training if self.example in row else None
        if not training or not training.first.setup.is_unequal:
            return False
        return DriftingReplicas.judge(Trial(training, self.example, row))

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | None:
        if not isinstance(fault := self._verdict(again), Fault):
            return None
        hint = (
            "The test gives all ranks the same data, so every second one was given another gradient. "
            "On the base commit the copies then stay equal."
        )
        return replace(self, detail=fault.detail, hints=(*self.hints, hint))

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        return (each for each in evidence if isinstance(each._verdict(grid), Fault))

    def is_absent_from(self, grid: Grid) -> bool:
        return self._verdict(grid) is True
