"""Judges by the base commit: it and the change agree on one device, and differ on several.

It is asked only about what one device cannot judge: results that are not comparable with its own, and how
they are sharded. So nothing shows which of the two is right, and the finding is never more than a warning.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

from bot.diagnose.evidence import Entries, Evidence, NotChecked, Rerun
from bot.diagnose.judges.differences import changes, compared_functions
from bot.diagnose.judges.joint_values import compared_jointly
from bot.diagnose.judges.replication import newly_replicated
from bot.diagnose.judges.training.steps import ComparedStep, begin_alike, compared_steps
from bot.model import Kind, Level, Location
from bot.run.repeats import ALONE
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult, entry_id
from bot.run.topology import Topology, named

# A change may well add the same numbers in another order.
SMALLEST = 0.01
_TRAINING = "training"


@dataclass(frozen=True)
class _Difference:
    name: str
    trail: Sequence[Location]
    text: str
    step: int = 1
    is_of_values: bool = True


def mode_for(result: RunResult) -> Mode:
    """Gives the mode in which a run shows what is compared of this result."""
    return Mode.TRAINING if result.training else Mode.recording(result.is_varied)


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
            yield _Difference(_TRAINING, step.first.frames, text, step.number)
        return
    for each in (each for each in changes(old, new, on, on) if each.size > SMALLEST):
        text = f"the result of `{each.call.function}`, beside the base's, {each.how}"
        yield _Difference(each.call.function, (*each.call.ran, each.place), text)
    for call, how in newly_replicated(old.calls, new.calls):
        text = f"the result of `{call.function}`, beside the base's, {how}"
        yield _Difference(call.function, (*call.ran, call.place), text, is_of_values=False)


def _agreed_steps(old: RunResult, new: RunResult) -> int:
    """Counts the steps in which two results on one device agree. All values of a test are one step."""
    if new.training:
        return len([*takewhile(lambda step: not _is_large(step), _steps(old, new))])
    is_comparable = old.calls or any(compared_jointly(old.joint_calls, new.joint_calls, ALONE, ALONE))
    return int(bool(is_comparable) and not any(_differences(old, new, ALONE)))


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
            agreed = _agreed_steps(*pairs.pop(ALONE)) if ALONE in pairs else 0
            for on, (old, new) in pairs.items():
                judged = compared_functions({each: row[each] for each in (ALONE, on)})
                unjudged = (
                    each
                    for each in _differences(old, new, on)
                    if not (each.is_of_values and judged & {*each.trail[-1:]})
                )
                if (found := next(unjudged, None)) and found.step <= agreed:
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
