"""What the ways of judging training have in common."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Entries, Evidence, NotChecked, Rerun
from bot.model import Kind, Level, Location
from bot.probe.names import is_test_code
from bot.run.repeats import ALONE, is_judged
from bot.run.requests import Mode
from bot.run.results import Grid, Row, entry_id, passing
from bot.run.topology import Topology
from bot.run.training import Training
from bot.selection.entries import ScriptEntry


@dataclass(frozen=True)
class Fault:
    detail: str
    # The project's lines that led to it. The finding is on the last.
    frames: Sequence[Location]
    is_multiple: bool = False


@dataclass(frozen=True)
class Trial:
    """A test's training on one topology, beside what it does on the others."""

    training: Training
    topology: Topology
    row: Row

    @property
    def alone(self) -> Training | None:
        own = self.row[ALONE].training if ALONE in passing(self.row) else None
        return own if own and own.size == 1 and own.first.steps else None


def trials(row: Row, is_script: bool) -> Iterator[Trial]:
    for on in passing(row):
        training = row[on].training
        if training and (training.size > 1 or on.saved_on) and is_judged(row[on], is_script):
            yield Trial(training, on, row)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingEvidence(Evidence):
    level_if_new: Level = Level.WARNING
    # What it is called in a report's list of what was judged, and whether confirming it measures the noise.
    way: ClassVar[str]
    needs_noise: ClassVar[bool] = False

    is_multiple: bool

    @classmethod
    @abstractmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        """Gives True if the training is sound in this way, and False if it cannot be judged so."""

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row, entry = grid.row(test), entries[entry_id(test)]
            verdicts = {
                each.topology: cls.judge(each) for each in trials(row, isinstance(entry, ScriptEntry))
            }
            if faults := {on: each for on, each in verdicts.items() if isinstance(each, Fault)}:
                # A probe count is the less convincing example.
                example = min(faults, key=lambda each: (each not in counted, each))
                baseline, frames = passing(row)[0], faults[example].frames
                yield cls(
                    entry=entry,
                    test=test,
                    defined=defined,
                    location=frames[-1] if frames else defined,
                    kind=Kind.MISMATCH,
                    name=cls.way,
                    detail=faults[example].detail,
                    failing=(example, *(on for on in faults if on != example)),
                    passing=tuple(on for on in passing(row) if on == ALONE or verdicts.get(on) is True),
                    baseline=baseline,
                    example=example,
                    trail=tuple(frames),
                    is_multiple=faults[example].is_multiple,
                )

    def cause(self, head: Codebase) -> Hashable:
        """One loop's `backward` may serve many models, so the way to it counts too."""
        own = tuple(each for each in self.trail if not is_test_code(each.path))
        return self.culprit or (self.location, own, self.way, self.is_multiple)

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.TRAINING, tuple(dict.fromkeys((self.baseline, self.example))))

    @property
    def confirmations(self) -> Sequence[Rerun]:
        return [replace(self.on_base, is_nudged=self.needs_noise)]

    def _verdict(self, grid: Grid) -> Fault | bool:
        found = (
            each for each in trials(grid.row(self.test), is_script=True) if each.topology == self.example
        )
        return next(map(self.judge, found), False)

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked | None:
        if isinstance(self._verdict(again), Fault):
            return self
        why = "a difference did not show again, or rounding, random numbers or the rows' order make as much"
        return NotChecked(f"training in {self.test}", why, topologies=(self.example,))

    def was_looked_for(self, grid: Grid) -> bool:
        return self._verdict(grid) is not False
