"""Decides the verdict, from which the exit status and the check's conclusion follow."""

from collections.abc import Collection, Sequence

from bot.model import Finding, Level, Unchecked, Verdict


def verdict(
    findings: Sequence[Finding],
    unchecked: Sequence[Unchecked],
    fail_on: Collection[Level],
    *,
    due: bool,
    checked: int,
    is_covered: bool = True,
    fail_on_gaps: bool = False,
) -> Verdict:
    """`due`: there were tests to run. `checked`: how many tests, or files for the rules alone, could be.

    `unchecked` leaves out the changed functions. One that has no test is no failure of the check to run.
    """
    if any(finding.level in fail_on for finding in findings):
        return Verdict.FAILED
    gaps = any(item.gap for item in unchecked)
    if not checked and (due or gaps):
        return Verdict.COULD_NOT_CHECK
    if gaps or not is_covered:
        return Verdict.FAILED if fail_on_gaps else Verdict.PARTLY_CHECKED
    return Verdict.PASSED
