"""The report as a pull request comment.

Text from the pull request goes only into code spans and fenced blocks. Escaping would not do: GitHub finds
mentions, references and links after it has rendered the Markdown.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from bot.model import Finding, Fix, Level, Platform, Report, Status, Verdict, counted
from bot.render import training
from bot.render.words import (
    added,
    capitalized,
    capped,
    details,
    diff_lines,
    headline,
    one_line,
    printable,
    standing,
    title,
    unchecked_by_reason,
)

# GitHub takes 65,535 characters, and may count bytes.
MAX_BYTES = 60_000
MAX_SPAN_CHARS = 400
MAX_BLOCK_CHARS = 6000
MAX_ROWS = 20
WRAP = 100

_MARKS = {
    Status.PASSED: "✓",
    Status.FAILED: "**✗**",
    Status.CRASHED: "**crash**",
    Status.TIMED_OUT: "**timeout**",
    Status.SKIPPED: "skip",
    Status.NEEDS_GPU: "GPU",
    Status.NOT_RUN: "not run",
}


def code(text: str) -> str:
    text = shortened(one_line(text), MAX_SPAN_CHARS)
    ticks = backticks(text, 1)
    padding = " " if len(ticks) > 1 or not text.strip() else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def block(text: str, language: str = "text") -> str:
    text = shortened(printable(text), MAX_BLOCK_CHARS)
    fence = backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def markdown(report: Report, most: int = MAX_BYTES) -> str:
    opening = [f"**{headline(report)}**", *overrides_section(report), *_table(report)]
    sections = [finding_section(finding) for finding in report.findings]
    closing = [*training_section(report), *unchecked_section(report), *footer(report)]
    return document(opening, sections, closing, most)


def document(
    opening: Sequence[str], findings: Sequence[str], closing: Sequence[str], most: int = MAX_BYTES
) -> str:
    """Joins the parts. Where they are too long, whole findings are left out, so that no fence is cut open."""
    room = most - _size([*opening, *closing]) - 200
    shown: list[str] = []
    for section in findings:
        room -= _size([section])
        if room < 0:
            left = counted(len(findings) - len(shown), "more finding")
            shown.append(f"{left} did not fit here; `ranksweep check` prints all.")
            break
        shown.append(section)
    return "\n\n".join([*opening, *shown, *closing])


def _size(parts: Iterable[str]) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _within(lines: list[str], most: int) -> list[str]:
    """The first lines, up to a size in bytes."""
    kept = len(lines)
    while _size(lines[:kept]) > most:
        kept -= 1
    return lines[:kept]


def overrides_section(report: Report) -> Iterator[str]:
    items = [
        f"{added(each)}: {code(f'{each.path}:{each.line}')} {code(each.source)}" for each in report.overrides
    ]
    if items:
        yield "\n".join(f"- {each}" for each in capped(items, 5))


def _table(report: Report) -> Iterator[str]:
    """The tests behind findings whose outcomes differ by count."""
    named = {test for each in report.findings if each.level is not Level.NOTE for test in each.tests}
    tests = [test for test in report.tests if test.id in named]
    others = [*{name: None for test in tests for name in test.topologies}][:MAX_ROWS]
    rows = {
        test.id: [*map(test.outcomes.get, report.counts), *map(test.topologies.get, others)] for test in tests
    }
    return table(
        [*map(str, report.counts), *(code(each).replace("|", "") for each in others)],
        {test: row for test, row in rows.items() if len({*row}) > 1},
    )


def table(columns: Sequence[str], tests: Mapping[str, Sequence[Status | None]]) -> Iterator[str]:
    if not tests:
        return
    # A table ends a cell at a bar even inside a code span, unless it is escaped.
    rows = [
        [re.sub(r"(\\*)\|", r"\1\1\\|", code(test)), *(_MARKS[status] if status else "" for status in row)]
        for test, row in list(tests.items())[:MAX_ROWS]
    ]
    head = [["Devices", *columns], [":--", *(":-:" for _ in columns)]]
    lines = _within([f"| {' | '.join(cells)} |" for cells in head + rows], MAX_BYTES // 6)
    yield "\n".join(lines)
    if hidden := len(tests) - len(lines[2:]):
        yield f"And {counted(hidden, 'more test')}."


def finding_section(finding: Finding, remark: str = "") -> str:
    return "\n\n".join(_finding(finding, remark))


def _finding(finding: Finding, remark: str) -> Iterator[str]:
    heading = title(finding)
    heading = (
        heading if re.fullmatch("[a-z0-9 ,;=\N{MULTIPLICATION SIGN}]{1,200}", heading) else code(heading)
    )
    yield f"#### {finding.level.capitalize()}, {finding.kind} ({finding.evidence}): {heading}"
    yield f"{code(str(finding.location))} {remark}".rstrip()
    told = map(_wrapped, details(finding))
    yield block("\n".join([*([finding.source.strip(), ""] if finding.source else []), *told]))
    if finding.copies:
        yield "Identical copies:\n" + "\n".join(f"- {code(copy)}" for copy in capped(finding.copies))
    if finding.fix:
        yield from _fix(finding.fix)
    if finding.command:
        yield "See it:\n" + block(finding.command)
    if finding.traceback:
        yield _folded("Traceback", block(finding.traceback))


def _wrapped(line: str) -> str:
    return textwrap.fill(line, WRAP, break_long_words=False, break_on_hyphens=False)


def _fix(fix: Fix) -> Iterator[str]:
    # `git apply` passes over what comes before a diff, so the block can be copied whole.
    told = [_wrapped(capitalized(text)) for text in (fix.summary, fix.caution) if text]
    opening = f"Fix, **{standing(fix)}**"
    if len(text := "\n".join([*told, *([""] if told else []), *diff_lines(fix)])) <= MAX_BLOCK_CHARS:
        yield f"{opening}:\n{block(text, 'diff')}"
    else:
        # A diff that is cut short would not apply.
        yield f"{opening}. Its diff is too long to show; `ranksweep check --format json` has it."
        yield from [block("\n".join(told))] if told else ()


def training_section(report: Report) -> Iterator[str]:
    if not (runs := training.compared(report)):
        return
    is_finding = not all(map(training.agrees, runs))
    head, *rows = training.table(runs)
    lines = [[head[0], *(code(each).replace("|", "") for each in head[1:])], ["--:"] * len(head), *rows]
    parts = [
        f"{training.TABLE_TITLE}, in {code(runs[0].test)}:",
        "\n".join(f"| {' | '.join(each)} |" for each in lines),
    ]
    parts += map(_mermaid, filter(None, [training.chart(runs)]))
    yield "\n\n".join(parts) if is_finding else _folded("Training, step by step", "\n\n".join(parts))


def _mermaid(chart: training.Chart) -> str:
    """Mermaid has no legend, and reads no exponents."""
    several, one = (
        ", ".join(f"{Decimal(str(each)):f}" for each in norms) for norms in (chart.several, chart.one)
    )
    title = re.sub(r"[^\w ,=]", "", chart.topology, flags=re.ASCII)[:60]
    lines = [
        f'title "Gradient norm: {title} (bars), one device (line)"',
        f'x-axis "Step" [{", ".join(map(str, chart.steps))}]',
        f'y-axis "Norm" 0 --> {Decimal(str(max(*chart.several, *chart.one) or 1)):f}',
        f"bar [{several}]",
        f"line [{one}]",
    ]
    return block("\n  ".join(["xychart-beta", *lines]), "mermaid")


def unchecked_section(report: Report, where: str = "") -> Iterator[str]:
    reasons = unchecked_by_reason(report)
    if not reasons:
        return
    items = [
        "\n".join([f"- {code(why)}", *(f"  - {code(name)}" for name in capped(names, 5))])
        for why, names in list(reasons.items())[:MAX_ROWS]
    ]
    items = _within(items, MAX_BYTES // 4)
    if len(items) < len(reasons):
        items.append(f"- and {counted(len(reasons) - len(items), 'more reason')}")
    label = f"Not checked{where} ({len(report.unchecked)})"
    # When it is the news, it is not hidden.
    news = report.verdict is Verdict.COULD_NOT_CHECK or any(item.gap for item in report.unchecked)
    yield f"{label}:\n" + "\n".join(items) if news else _folded(label, "\n".join(items))


def _folded(label: str, body: str) -> str:
    return f"<details><summary>{label}</summary>\n\n{body}\n\n</details>"


def footer(report: Report, beside_cpu: bool = False) -> Iterator[str]:
    parts = [f"Commit {code(report.head[:12])}."] if report.head else []
    if beside_cpu:
        parts.append("The CPU review's devices were simulated.")
    if report.platform is Platform.SIMULATED:
        parts.append("The GPUs were simulated on CPU: nothing ran on a real GPU.")
    elif report.platform.is_real_gpu and report.devices:
        parts.append(f"The runner had {counted(report.devices, 'GPU')}.")
    elif report.platform is Platform.CPU and report.tests:
        parts.append("Devices were simulated on CPU.")
    if report.suppressed:
        parts.append(f"{counted(len(report.suppressed), 'finding')} suppressed by a comment.")
    if parts:
        yield f"<sub>{' '.join(parts)}</sub>"
