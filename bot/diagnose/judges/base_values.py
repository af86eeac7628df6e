"""Judges by the base commit: it and the change agree on one device, and differ on several.

It is asked only about what one device cannot judge: results that are not comparable with its own, and how
they are sharded. So nothing shows which of the two is right, and the finding is never more than a warning.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

from bot.diagnose.evidence import Entries, Evidence, NotChecked, Rerun
from bot.diagnose.judges.differences import changes, compared_functions, compared_in
from bot.diagnose.judges.replication import newly_replicated
from bot.diagnose.judges.training.one_device import is_trained
from bot.diagnose.judges.training.steps import ComparedStep, begin_alike, compared_steps
from bot.model import Kind, Level, Location
from bot.probe.protocol import RankCall
from bot.run.repeats import ALONE
from bot.run.requests import Mode
from bot.run.results import Grid, Row, RunResult, entry_id
from bot.run.topology import Topology, named

# A change may well add the same numbers in another order.
SMALLEST = 0.01


@dataclass(frozen=True)
class _Difference:
    name: str
    trail: Sequence[Location]
    text: str
    # Of training, the step that it is in.
    step: int = 0
    is_of_values: bool = True


def mode_for(result: RunResult) -> Mode:
    """Gives the mode in which a run shows what is compared of this result."""
    return Mode.recording(result.is_varied or bool(result.training))


def _steps(old: RunResult, new: RunResult) -> Iterator[ComparedStep]:
    """Yields them while both have the same weights and data."""
    steps = compared_steps(new.training.ranks, old.training.ranks) if old.training and new.training else ()
    return takewhile(
        lambda step: (
            begin_alike(step) and all(each.data == step.one[rank].data for rank, each in step.several.items())
        ),
        steps,
    )


def _differences(old: RunResult, new: RunResult, on: Topology) -> Iterator[_Difference]:
    if new.training:
        step = next(filter(_is_large, _steps(old, new)), None)
        if step and (found := step.differing):
            how = f"is {found.factor:.3g} times" if found.factor else f"differs by {found.share:.0%} from"
            text = f"the {found.quantity} of step {step.number} {how} the base's"
            yield _Difference("training", step.first.frames, text, step.number)
            return
    for each in (each for each in changes(old, new, on, on) if each.size > SMALLEST):
        is_gradient = isinstance(each.call, RankCall) and each.call.is_gradient
        text = f"the result of `{each.call.function}`, beside the base's, {each.how}"
        text = f"beside the base's, the gradient {each.how}" if is_gradient else text
        yield _Difference(each.call.function, (*each.call.ran, each.place), text)
    for call, how in newly_replicated(old.calls, new.calls):
        text = f"the result of `{call.function}`, beside the base's, {how}"
        yield _Difference(call.function, (*call.ran, call.place), text, is_of_values=False)


def _agrees(old: RunResult, new: RunResult, found: _Difference) -> bool:
    """Whether two results on one device agree in that in which those on several differ, and up to there."""
    if found.step:
        return found.step <= len([*takewhile(lambda each: not _is_large(each), _steps(old, new))])
    is_compared = not found.is_of_values or found.trail[-1] in compared_in(old, new, ALONE, ALONE, False)
    return is_compared and not any(_differences(old, new, ALONE))


def _unjudged(row: Row, old: RunResult, on: Topology) -> _Difference | None:
    """Gives the first difference from the base on which one device has nothing to say."""
    judged = compared_functions({each: row[each] for each in (ALONE, on)})
    for each in _differences(old, row[on], on):
        if not (is_trained(row) if each.step else each.is_of_values and judged & {*each.trail[-1:]}):
            return each
    return None


def compared_with_base(row: Row, only_equal: bool) -> set[Location]:
    """Gives the functions that ran within a call whose results on several devices could be compared."""
    pairs = ((each.on_base, each, on, on) for on, each in row.items() if each.on_base and on != ALONE)
    return {place for each in pairs for place in compared_in(*each, only_equal)}


def _is_large(step: ComparedStep) -> bool:
    return bool(step.differing and step.differing.share > SMALLEST)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlikeTheBase(Evidence):
    on_the_base: RunResult

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            pairs = {on: (each.on_base, each) for on, each in row.items() if each.on_base}
            alone = pairs.pop(ALONE, None)
            for on, (old, new) in pairs.items():
                if alone and (found := _unjudged(row, old, on)) and _agrees(*alone, found):
                    yield cls(
                        entry=entries[entry_id(test)],
                        test=test,
                        defined=defined,
                        location=(defined, *found.trail)[-1],
                        kind=Kind.MISMATCH,
                        name=found.name,
                        detail=(
                            f"On one device the base and the change agree. On {named([on])}, {found.text}. "
                            "One of them is wrong there, unless this is meant."
                        ),
                        failing=(on,),
                        passing=(ALONE,),
                        baseline=ALONE,
                        example=on,
                        trail=tuple(found.trail),
                        on_the_base=replace(old, is_varied=new.is_varied),
                    )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the change alters a result only on {named(failing)}"

    @property
    def level(self) -> Level:
        return Level.WARNING

    @property
    def on_base(self) -> Rerun:
        return Rerun(mode_for(self.on_the_base), self.failing)

    @property
    def confirmations(self) -> Sequence[Rerun]:
        return [self.on_base]

    def _differs(self, old: RunResult, grid: Grid) -> bool:
        new = grid.row(self.test).get(self.example)
        return bool(new and any(_differences(old, new, self.example)))

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked:
        is_repeatable = not self._differs(first.row(self.test)[self.example], again)
        if is_repeatable and self._differs(self.on_the_base, again):
            return self
        return NotChecked(
            f"values in {self.test}", "they differ from run to run, so they were not compared with the base"
        )

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        return (each for each in evidence if each._differs(each.on_the_base, grid))

    def was_looked_for(self, grid: Grid) -> bool:
        return not self._differs(self.on_the_base, grid)
