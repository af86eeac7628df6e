"""The report in a terminal."""

from collections.abc import Iterator, Sequence

from bot.fixes.worktree import FixOutcome
from bot.model import Finding, JudgedTraining, Report, counted
from bot.render import training
from bot.render.words import (
    MAX_LISTED,
    added,
    capped,
    details,
    diff_lines,
    fix_notes,
    headline,
    one_line,
    title,
    unchecked_by_reason,
)

MAX_DIFF_LINES = 40


def text(report: Report) -> str:
    blocks = [[f"{added(each)}:", f"  {each.path}:{each.line}: {each.source}"] for each in report.overrides]
    blocks += [list(_finding(finding)) for finding in report.findings]
    trained = [*dict.fromkeys(each.test for each in report.training if _is_shown(each, report))]
    for test in trained[:MAX_LISTED]:
        blocks.append(list(_training(test, [each for each in report.training if each.test == test])))
    if left_out := trained[MAX_LISTED:]:
        blocks.append([f"and training in {len(left_out)} more"])
    for why, names in unchecked_by_reason(report).items():
        blocks.append([f"not checked: {why}", *(f"  {name}" for name in capped(names))])
    muted = f" ({counted(len(report.suppressed), 'finding')} suppressed)" if report.suppressed else ""
    blocks.append([headline(report) + muted])
    return "\n\n".join("\n".join(map(one_line, block)) for block in blocks)


def _is_shown(run: JudgedTraining, report: Report) -> bool:
    """A test's training gets only its place in the last line, unless it has a finding."""
    return run.test.startswith("script:") or any(run.test in each.tests for each in report.findings)


def _training(test: str, runs: Sequence[JudgedTraining]) -> Iterator[str]:
    ways = dict.fromkeys(way for each in runs for way in each.judged)
    yield f"training in {test}, judged by: {', '.join(ways)}"
    if runs := [each for each in runs if each.steps][: training.MAX_COLUMNS]:
        rows = training.table(runs)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"  {training.TABLE_TITLE}:"
        yield from (f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)


def _finding(finding: Finding) -> Iterator[str]:
    margin = " " * len(str(finding.line))
    yield f"{finding.level}[{finding.kind}]: {title(finding)}"
    yield f"{margin}--> {finding.location}"
    source = finding.source.expandtabs().rstrip()
    if source:
        code = source.lstrip()
        yield f"{margin} |"
        yield f"{finding.line} | {source}"
        yield f"{margin} | {' ' * (len(source) - len(code))}{'^' * len(code)}"
    notes = [
        *details(finding),
        *(f"test: {test}" for test in capped(finding.tests)),
        *(f"copy: {copy}" for copy in capped(finding.copies)),
        f"see it: {finding.command}",
        *fix_notes(finding.fix),
    ]
    yield from (f"{margin} = {note}" for note in notes)
    if finding.fix:
        yield from (f"{margin} | {line}".rstrip() for line in capped(diff_lines(finding.fix), MAX_DIFF_LINES))


def applied(outcomes: Sequence[FixOutcome]) -> str:
    """What `--fix` did."""
    lines = []
    for each in outcomes:
        if each.refusal:
            lines.append(f"not fixed {each.finding.location}: {each.refusal}")
        else:
            lines.append(f"fixed {each.finding.location}: {each.fix.summary}")
            lines += [f"  mind: {each.fix.caution}"] if each.fix.caution else []
    return "\n".join(map(one_line, lines or ["nothing was changed: there is no verified fix"]))
