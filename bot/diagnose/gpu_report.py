"""What is different in a report that was made with `--gpu`."""

from collections.abc import Sequence

from bot.diagnose.downstream import Suites
from bot.model import Basis, Finding, Level, Report, Status, SweptTest
from bot.run.gpus import Gpus


def on_gpus(report: Report, gpus: Gpus, asked: Sequence[int]) -> Report:
    """`asked` holds the counts that tests were to run at, whether or not the runner has as many devices."""
    lacking = {count: Status.NOT_RUN for count in asked if count not in report.counts}
    # There is no later lane to leave a test to.
    unchecked = [item.model_copy(update={"gap": item.gap or item.needs_gpu}) for item in report.unchecked]
    return report.model_copy(
        update={
            "findings": tuple(map(_with_flag, report.findings)),
            "suppressed": tuple(map(_with_flag, report.suppressed)),
            "tests": tuple(SweptTest(id=test.id, outcomes=test.outcomes | lacking) for test in report.tests),
            "unchecked": (*gpus.shortfall("the tests", asked), *unchecked),
            "platform": gpus.platform,
            "devices": len(gpus.ids),
        }
    )


def _with_flag(finding: Finding) -> Finding:
    flag = " --gpu" if finding.evidence is Basis.REPRODUCED else ""
    return finding.model_copy(update={"command": finding.command + flag})


def with_suites(report: Report, suites: Suites) -> Report:
    findings = sorted([*report.findings, *suites.findings], key=lambda each: list(Level).index(each.level))
    return report.model_copy(
        update={
            "findings": tuple(findings),
            "suppressed": (*report.suppressed, *suites.suppressed),
            "tests": (*report.tests, *suites.tests),
            "unchecked": (*report.unchecked, *suites.unchecked),
            "counts": tuple(sorted({*(report.counts if report.tests else ()), *suites.counts}))
            or report.counts,
        }
    )
