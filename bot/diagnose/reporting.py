"""The end of a review: the downstream suites, what was not checked, and the verdict."""

from bot.diagnose.downstream import Suites, examine_suites
from bot.diagnose.examine import Examination
from bot.diagnose.gpu_report import on_gpus, with_suites
from bot.diagnose.lab import Lab
from bot.diagnose.reading import Suspicions
from bot.diagnose.verdict import verdict
from bot.model import Finding, Report, SweptTest, Unchecked, Verdict
from bot.run.results import Grid, Row
from bot.run.suite import Bench
from bot.selection.downstream import triggered
from bot.selection.extra_tests import ExtraTests


def write_report(
    lab: Lab,
    grid: Grid,
    seen: Examination,
    rules: Suspicions,
    findings: tuple[Finding, ...],
    suppressed: tuple[Finding, ...],
    also: ExtraTests | None,
) -> Report:
    change, policy = lab.change, lab.policy
    report = Report(
        verdict=Verdict.PASSED,
        findings=findings,
        tests=tuple(_swept(test, grid.row(test)) for test in grid.defined),
        unchecked=_unchecked(lab, grid, seen, rules, also),
        suppressed=suppressed,
        counts=lab.counts,
        probe_counts=() if lab.gpus else policy.probes,
        static_only=lab.python is None,
        head=change.head_commit,
        base=change.base.commit if change.base else None,
    )
    if lab.gpus:
        report = on_gpus(report, lab.gpus, policy.counts if change.selection.entries else ())
    suites = _suites(lab, also)
    report = with_suites(report, suites)
    due = bool(grid.defined or seen.unchecked)
    checked = seen.checked + suites.checked if lab.python else rules.files_read
    ending = verdict(report.findings, report.unchecked, policy.fail_on, due=due, checked=checked)
    return report.model_copy(update={"verdict": ending})


def _swept(test: str, row: Row) -> SweptTest:
    outcomes = {count: result.status for count, result in row.items()}
    return SweptTest(id=test, outcomes=outcomes, cached=any(result.reused for result in row.values()))


def _unchecked(
    lab: Lab, grid: Grid, seen: Examination, rules: Suspicions, also: ExtraTests | None
) -> tuple[Unchecked, ...]:
    """A file gets one reason, and the one from running it is the best."""
    told = {item.what for item in seen.unchecked}
    unread = [*rules.unchecked, *(lab.change.selection.unchecked if lab.python else ())]
    unread += also.missing(grid.defined) if also else ()
    return (*seen.unchecked, *{item.what: item for item in unread[::-1] if item.what not in told}.values())


def _suites(lab: Lab, also: ExtraTests | None) -> Suites:
    """Those that are not the project's own pytest. They stop at the deadline."""
    gpus, python, policy = lab.gpus, lab.python, lab.policy
    bench = Bench(gpus, python, policy.env, lab.progress, lab.deadline) if gpus and python else None
    due = triggered(lab.change, policy, also.suites if also else ())
    return examine_suites(due, lab.change, policy, bench)
