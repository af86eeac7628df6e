"""Decides when a submodule or an LFS file that is not in the checkout leaves a gap in the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from bot.model import Report, Status, Unchecked, Verdict

MAX_NAMED = 100


class GapWhen(Enum):
    """When missing files make a review incomplete."""

    ALWAYS = auto()
    TESTS_ARE_DUE = auto()
    TESTS_ARE_BROKEN = auto()


@dataclass(frozen=True)
class MissingFiles:
    path: str
    why: str
    gap_when: GapWhen = GapWhen.TESTS_ARE_DUE


def with_missing(report: Report, missing: Sequence[MissingFiles], fail_on_gaps: bool) -> Report:
    """Names the missing files as gaps, where they can have kept something from being checked."""
    has_gaps = any(item.gap for item in report.unchecked)
    outcomes = [test.outcomes.values() for test in report.tests]
    applies = {
        GapWhen.ALWAYS: True,
        GapWhen.TESTS_ARE_DUE: has_gaps or bool(outcomes),
        GapWhen.TESTS_ARE_BROKEN: report.verdict is Verdict.COULD_NOT_CHECK
        or any(Status.PASSED not in row and any(each.is_failure for each in row) for row in outcomes),
    }
    gaps = [Unchecked(what=each.path, why=each.why, gap=True) for each in missing if applies[each.gap_when]]
    if not gaps:
        return report
    if gaps[MAX_NAMED:]:
        more = f"{len(gaps) - MAX_NAMED} more submodules and LFS files"
        gaps[MAX_NAMED:] = [Unchecked(what=more, why="they are not in the checkout", gap=True)]
    verdict = report.verdict
    if verdict in (Verdict.PASSED, Verdict.PARTLY_CHECKED):
        verdict = Verdict.FAILED if fail_on_gaps else Verdict.PARTLY_CHECKED
    return report.model_copy(update={"verdict": verdict, "unchecked": (*gaps, *report.unchecked)})
