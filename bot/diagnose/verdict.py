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
) -> Verdict:
    """`due`: there were tests to run. `checked`: how many tests, or files for the rules alone, could be."""
    if any(finding.level in fail_on for finding in findings):
        return Verdict.FAILED
    gaps = any(item.gap for item in unchecked)
    if not checked and (due or gaps):
        return Verdict.COULD_NOT_CHECK
    return Verdict.PARTLY_CHECKED if gaps else Verdict.PASSED
