"""Judges by JAX's hosts: those that hold the same part of a global array must give it the same values."""

from collections.abc import Sequence
from typing import Self

from bot.diagnose.evidence import Rerun
from bot.diagnose.judges.noticed import NoticedEvidence
from bot.model import Kind
from bot.probe.protocol import CopiesDiffer
from bot.run.results import Grid, RunResult
from bot.run.topology import Topology, named


class UnequalCopies(NoticedEvidence):
    found_as = Kind.MISMATCH
    text = (
        "the hosts give other values for the same part of a global `{}`. JAX takes such copies to be equal, "
        "and each host computes with its own. Give all the same values, or shard the array over the hosts."
    )

    @staticmethod
    def noticed(result: RunResult) -> CopiesDiffer | None:
        return result.unequal_copies

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the copies of an array differ on {named(failing)}"

    @property
    def confirmations(self) -> Sequence[Rerun]:
        return [self.on_base]

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | None:
        """Values that change from run to run may be a test's own unseeded data, or times."""
        old, new = (self.noticed(grid.row(self.test)[self.example]) for grid in (first, again))
        return self if old and new and old.digests & new.digests else None
