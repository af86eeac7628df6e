"""Groups evidence by cause, so that each cause is one finding."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence
from bot.diagnose.judges.base_values import UnlikeTheBase
from bot.diagnose.judges.differences import ChangedValue
from bot.diagnose.judges.failures import FailingTest
from bot.diagnose.judges.losses import LostData
from bot.diagnose.judges.printed import PrintedOtherwise
from bot.diagnose.judges.training.evidence import TrainingEvidence
from bot.diagnose.judges.training.one_device import UnlikeOneDevice
from bot.diagnose.judges.training.replicas import DriftingReplicas
from bot.model import Kind, Level, listed
from bot.run.results import Grid
from bot.selection.entries import ScriptEntry


def without_repeats(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Values and training both show a wrong gradient. Keep a test's values, and a script's steps."""
    shown = [each for each in evidence if isinstance(each, ChangedValue | UnlikeOneDevice | DriftingReplicas)]
    repeats = [each for each in shown if isinstance(each, ChangedValue) == _is_script(each)]
    kept = [each for each in shown if each not in repeats]
    told: set[Evidence] = {
        each for each in repeats if any(by.test == each.test and _may_replace(by, each) for by in kept)
    }
    # What a script prints follows from any other fault of it, and its numbers from each other.
    for each in (each for each in evidence[::-1] if isinstance(each, PrintedOtherwise)):
        if any(
            by is not each and by.test == each.test and by.introduced and by not in told for by in evidence
        ):
            told.add(each)
    return [each for each in evidence if each not in told]


def without_consequences(evidence: Sequence[Evidence], grid: Grid) -> list[Evidence]:
    """Keeps what says most: lost data changes a value, and a changed value fails an assertion."""
    by_test: dict[str, list[Evidence]] = defaultdict(list)
    for each in evidence:
        by_test[each.test].append(each)
    kept = [each for group in by_test.values() for each in _without_consequences(group)]
    # Another test may see the same value change, and assert too little to fail.
    told = {(each.location, each.level) for each in kept if each.failure}
    # That the base differs adds nothing where a run shows which of the two is wrong.
    new = [each for each in kept if not isinstance(each, UnlikeTheBase) and each.introduced]
    failed = (result for each in new if each.failure for result in grid.row(each.test).values())
    judged = {*(each.location for each in new), *(at for result in failed for at in result.ran)}
    return [
        each
        for each in kept
        if not (isinstance(each, ChangedValue) and (each.location, each.level) in told)
        and not (isinstance(each, UnlikeTheBase) and each.location in judged)
    ]


def _without_consequences(group: Sequence[Evidence]) -> Iterator[Evidence]:
    # What only the base shows adds nothing to a new fault that the same test shows by itself.
    own = [each for each in group if not (each.needs_sound_base or isinstance(each, UnlikeTheBase))]
    group = own if any(each.introduced is not False for each in own) else group
    losses = [each for each in group if isinstance(each, LostData)]
    silent = [
        each
        for each in group
        if not each.failure
        and not any(loss.trail[0] in each.trail and _may_replace(loss, each) for loss in losses)
    ]
    for failed in _one_for_a_race([each for each in group if each.failure]):
        wrong_value = failed.name == "AssertionError" and failed.kind is Kind.FAILS_AT_SCALE
        if wrong_value and any(
            {*failed.failing} <= {*loss.failing} and _may_replace(loss, failed) for loss in losses
        ):
            continue
        causes = (each for each in silent if failed.failing[0] in each.failing and _may_replace(failed, each))
        if wrong_value and (cause := next(causes, None)):
            silent.remove(cause)
            kind = cause.kind if cause.kind is Kind.DROPPED_TOKENS else failed.kind
            failed = replace(failed, hints=(*failed.hints, cause.detail), location=cause.location, kind=kind)
        yield failed
    yield from (*_innermost(silent), *losses)


def _innermost(silent: Sequence[Evidence]) -> list[Evidence]:
    """Where padding keeps a function from being compared on some counts, its caller shows the difference."""
    kept = list(silent)
    for outer in (each for each in silent if isinstance(each, ChangedValue) and each in kept):
        for at, inner in enumerate(kept):
            is_called = isinstance(inner, ChangedValue) and outer.name in inner.callers
            if is_called and {*inner.failing}.isdisjoint(outer.failing) and _may_replace(inner, outer):
                kept[at] = replace(inner, failing=(*inner.failing, *outer.failing))
                kept.remove(outer)
                break
    return kept


def _one_for_a_race(failures: Sequence[Evidence]) -> Sequence[Evidence]:
    """Joins a test's failures if its error varies between runs, as it then varies between counts too."""
    others = [name for each in failures if isinstance(each, FailingTest) for name in each.other_errors]
    if not others:
        return failures
    names = listed(sorted({*others, *(each.name for each in failures)}))
    failing = tuple(sorted({topology for each in failures for topology in each.failing}))
    first = next(each for each in failures if isinstance(each, FailingTest) and each.other_errors)
    hint = f"The error varies from run to run, as in a race: {names}."
    return [replace(first, failing=failing, hints=(*first.hints, hint))]


def _may_replace(kept: Evidence, other: Evidence) -> bool:
    """What the change brings in must not be hidden by what the base has too, nor an error by less."""
    is_less = kept.introduced is False or (other.level is Level.ERROR and kept.level is not Level.ERROR)
    return not (other.introduced and is_less)


def _is_script(evidence: Evidence) -> bool:
    return isinstance(evidence.entry, ScriptEntry)


def by_cause(evidence: Sequence[Evidence], head: Codebase) -> Iterator[list[Evidence]]:
    """Yields one group for each finding, with errors first in it."""
    # What one edit mends has one cause, and so have the cases that fail alike on one line.
    causes: dict[Evidence, Hashable] = {
        each: each.culprit or (each.fix.diff if each.fix else (each.entry.label, each.kind, each.cause(head)))
        for each in evidence
    }
    # The bisections of two tests may end on different lines of what one edit takes back, or on none.
    by_edit: dict[Hashable, Hashable] = {}
    for each in sorted(evidence, key=lambda each: not each.culprit):
        if each.fix:
            causes[each] = by_edit.setdefault((each.location, each.fix.diff), causes[each])
    on_line: dict[Hashable, Evidence] = {}
    unfixed = (each for each in evidence if not (each.entry.label or each.fix))
    for each in sorted(unfixed, key=lambda each: (not each.culprit, _is_script(each))):
        first = on_line.setdefault((each.kind, each.location, each.name), each)
        # The way to a training loop tells its models apart, but a script's always differs from a test's.
        goes_by_way = isinstance(each, TrainingEvidence) and _is_script(each) == _is_script(first)
        if not each.culprit and (first.culprit or not goes_by_way):
            causes[each] = causes[first]
    groups: dict[Hashable, list[Evidence]] = defaultdict(list)
    for each, cause in causes.items():
        groups[cause].append(each)
    for group in groups.values():
        # What the base already has is told apart from what the change adds.
        for notes in (False, True):
            if part := [each for each in group if (each.level is Level.NOTE) == notes]:
                yield sorted(
                    part, key=lambda each: (each.level is not Level.ERROR, not each.culprit, not each.causes)
                )
