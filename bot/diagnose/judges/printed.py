"""Judges a script by what it prints: a number that no topology changed on the base commit now follows it.

Many numbers rightly follow the topology or the clock, so this says nothing without the base.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.diagnose.judges.differences import numbered
from bot.diagnose.judges.training.steps import first_step
from bot.model import Kind, Level
from bot.probe.names import is_about_evaluation
from bot.probe.protocol import Printed
from bot.run.requests import Mode
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology, named

# As shares of a number. Between them it is neither equal nor changed, so that rounding decides nothing.
EQUAL, CHANGED = 1e-4, 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class PrintedOtherwise(Evidence):
    needs_sound_base = asks_base_first = True
    level_if_regression: Level = Level.WARNING

    # What it printed under this label on the baseline, up to the number that differs.
    expected: Sequence[Printed]
    # It is one of the script's results, and another of them is the same on both. So it may be new.
    is_beside_equal_result: bool
    # Other random numbers were drawn on the two. So the change may rightly have made it follow them.
    may_be_chance: bool

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            for (label, baseline), changed in _changed(row).items():
                example = min(changed, key=lambda on: (on not in counted, on))
                old, new = (_series(row[on])[label][: changed[example] + 1] for on in (baseline, example))
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=new[-1].place,
                    kind=Kind.MISMATCH,
                    name=label,
                    detail=(
                        f"It prints `{label}` as {old[-1].value:g} on {named([baseline])}, and as "
                        f"{new[-1].value:g} on {named([example])}. The base commit has no such difference."
                    ),
                    failing=tuple(changed),
                    passing=(baseline,),
                    baseline=baseline,
                    example=example,
                    trail=(new[-1].place,),
                    expected=old,
                    may_be_chance=_draws_otherwise(row[baseline], row[example]),
                    is_beside_equal_result=_is_beside_equal_result(label, row[baseline], row[example]),
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a script prints another result on {named(failing)}"

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, (self.baseline, self.example))

    @property
    def confirmations(self) -> Sequence[Rerun]:
        return [self.on_base]

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | None:
        own = self._printed(self.baseline, again)
        is_repeatable = len(own) >= len(self.expected) and all(map(_is_equal, own, self.expected))
        return self if is_repeatable and any(self.shown_by([self], again)) else None

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        for each in evidence:
            old, new = (each._printed(on, grid) for on in each.on_base.topologies)
            if _first_change(old, new) is not None:
                yield each

    def was_looked_for(self, grid: Grid) -> bool:
        """The change may alter the number on every topology, so the base need only print alike on both."""
        old, new = (self._printed(on, grid)[: len(self.expected)] for on in self.on_base.topologies)
        results = [each for on, each in grid.row(self.test).items() if on in self.on_base.topologies]
        # Draws that differ on the base too, as a loader's seeds may, have changed nothing that it prints.
        may_be_chance = self.may_be_chance and not (results[1:] and _draws_otherwise(*results))
        if not (old or new):
            return self.is_beside_equal_result and not may_be_chance
        wanted = self.expected if may_be_chance else old
        is_whole = len(old) == len(new) == len(self.expected)
        return is_whole and all(map(_is_equal, (*old, *new), (*wanted, *wanted)))

    def _printed(self, on: Topology, grid: Grid) -> list[Printed]:
        result = grid.row(self.test).get(on)
        return _series(result)[self.name] if result else []


def _changed(row: Row) -> dict[tuple[str, Topology], dict[Topology, int]]:
    """Gives, by label and baseline, the topologies that change it, and which of its numbers first."""
    found: dict[tuple[str, Topology], dict[Topology, int]] = defaultdict(dict)
    passes = [on for on in passing(row) if row[on].printed and not on.saved_on]
    for on in passes[1:]:
        baseline = passes[0] if on.is_plain else Topology(on.devices)
        if baseline in passes and _trains_alike(row[baseline], row[on]):
            old, sizes = _series(row[baseline]), (on.devices, on.hosts, on.devices // on.hosts)
            for label, new in _series(row[on]).items():
                at = _first_change(old[label], new)
                if at is not None and (new[at].unit or new[at].value not in sizes):
                    found[label, baseline][on] = at
    return found


def _is_beside_equal_result(label: str, old: RunResult, new: RunResult) -> bool:
    """While it trains, a script often prints the loss or the accuracy of the first rank's own batch."""
    before, after = _series(old), _series(new)
    results = {each for each in before if not new.steps or is_about_evaluation(each)}
    return label in results and any(
        after[each] and before[each][0].unit and all(map(_is_equal, before[each], after[each]))
        for each in results
    )


def _draws_otherwise(old: RunResult, new: RunResult) -> bool:
    earlier = dict(numbered(old.calls))
    in_calls = (earlier[key].hidden != call.hidden for key, call in numbered(new.calls) if key in earlier)
    return any(in_calls) or any(a.random != b.random for a, b in zip(old.printed, new.printed, strict=False))


def _trains_alike(old: RunResult, new: RunResult) -> bool:
    """Other batches or random numbers rightly change all that follows. Other judges look at the gradient."""
    if not (old.training and new.training):
        return not (old.steps or new.steps)
    step = first_step(new.training.ranks, old.training.ranks)
    return bool(step and not step.differing)


def _series(result: RunResult) -> dict[str, list[Printed]]:
    found = defaultdict(list)
    for each in result.printed:
        found[each.label].append(each)
    return found


def _is_equal(a: Printed, b: Printed) -> bool:
    return abs(a.value - b.value) <= 1.5 * max(a.unit, b.unit) + EQUAL * abs(a.value)


def _first_change(old: Sequence[Printed], new: Sequence[Printed]) -> int | None:
    """A script that is stopped may have got further in one run than in another."""
    for at, (a, b) in enumerate(zip(old, new, strict=False)):
        if abs(a.value - b.value) > 3.5 * max(a.unit, b.unit) + CHANGED * abs(a.value):
            return at
    return None
