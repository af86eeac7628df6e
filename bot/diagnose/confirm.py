"""A symptom is evidence only if it shows again in a new process."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from bot.diagnose.differences import changes
from bot.diagnose.failures import fails_alike
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Kind, Status, Unchecked, on_devices
from bot.run.results import HANG, MISBOUND, Grid, Result

# A test that fails at random half the time passes for a finding once in 128 tries.
ROUNDS = 4


class Rerun(Protocol):
    def __call__(
        self, tests: Mapping[int, set[str]], *, record: bool = False, alone: bool = False
    ) -> Grid: ...


def by_count(symptoms: Iterable[Symptom], counts: Callable[[Symptom], Iterable[int]]) -> dict[int, set[str]]:
    tests = defaultdict(set)
    for symptom in symptoms:
        for count in counts(symptom):
            tests[count].add(symptom.test)
    return tests


def both_counts(symptom: Symptom) -> tuple[int, int]:
    return symptom.baseline, symptom.failing[0]


def confirm(symptoms: Sequence[Symptom], first: Grid, rerun: Rerun) -> tuple[list[Symptom], list[Unchecked]]:
    """Losses need no rerun here: the probe replays each twice."""
    doubts: dict[Symptom, Unchecked] = {}
    failures = [symptom for symptom in symptoms if symptom.sign is Sign.FAILURE]
    for round_ in range(ROUNDS):
        due = [symptom for symptom in failures if symptom not in doubts and round_ < _rounds(symptom)]
        # The first round runs unrecorded and alone, so that neither we nor another count can be the cause.
        alone = round_ == 0
        again = rerun(by_count(due, (lambda s: s.failing[:1]) if alone else both_counts), alone=alone)
        doubts |= {symptom: doubt for symptom in due if (doubt := _doubt_failure(symptom, again, alone))}
    due = [symptom for symptom in symptoms if symptom.sign is Sign.DIFFERENCE]
    again = rerun(by_count(due, both_counts), record=True)
    doubts |= {symptom: doubt for symptom in due if (doubt := _doubt_difference(symptom, first, again))}
    return [symptom for symptom in symptoms if symptom not in doubts], list(doubts.values())


def _rounds(symptom: Symptom) -> int:
    # Sizes, devices and collectives do not go wrong by chance, and waiting out a timeout again is dear.
    is_chancy = symptom.kind is not Kind.INDIVISIBLE and symptom.name not in (HANG, MISBOUND, "Timeout")
    return ROUNDS if is_chancy and symptom.passing else 1


def _doubt_failure(symptom: Symptom, again: Grid, alone: bool) -> Unchecked | None:
    row = again.row(symptom.test)
    if unfinished := _unfinished(symptom, row.values()):
        return unfinished
    count = symptom.failing[0]
    if not fails_alike(symptom, row.get(count)):
        why = f"flaky: it failed on {on_devices([count])} ({symptom.name}), and a rerun did not fail alike"
        return Unchecked(what=symptom.test, why=why)
    if not alone and (baseline := row.get(symptom.baseline)) and baseline.status.is_failure:
        return Unchecked(
            what=symptom.test, why=f"flaky: it both passed and failed on {on_devices([symptom.baseline])}"
        )
    return None


def _doubt_difference(symptom: Symptom, first: Grid, again: Grid) -> Unchecked | None:
    old, new = first.row(symptom.test), again.row(symptom.test)
    if unfinished := _unfinished(symptom, new.values()):
        return unfinished

    def differs(before: Result, after: Result, counts: tuple[int, int]) -> bool:
        return any(change.call.function == symptom.name for change in changes(before, after, counts))

    low, high = both_counts(symptom)
    if (
        {low, high} <= new.keys()
        and differs(new[low], new[high], (low, high))
        and not any(differs(old[count], new[count], (count, count)) for count in (low, high))
    ):
        return None
    why = f"`{symptom.name}` gives other values on each run, so they were not compared between counts"
    return Unchecked(what=f"values in {symptom.test}", why=why)


def _unfinished(symptom: Symptom, results: Iterable[Result]) -> Unchecked | None:
    for result in results:
        if result.status is Status.NOT_RUN:
            why = (
                f"it differs on {on_devices(symptom.failing)}, but that could not be confirmed: {result.why}"
            )
            return Unchecked(what=symptom.test, why=why, gap=True)
    return None
