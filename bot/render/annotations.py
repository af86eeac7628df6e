"""The report as GitHub Actions' workflow commands, which a runner turns into annotations."""

import secrets

from bot.model import Finding, Level, Report, Verdict
from bot.render.words import (
    capped,
    explanation,
    fails_for_gaps,
    headline,
    notices,
    one_line,
    printable,
    unchecked_by_reason,
)

# What a step may show.
MAX_OF_A_LEVEL = 10
_COMMANDS = {Level.ERROR: "error", Level.WARNING: "warning", Level.NOTE: "notice"}
_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = {**_IN_MESSAGE, ":": "%3A", ",": "%2C"}


def annotations(report: Report) -> str:
    by_level = {level: [_finding(each) for each in report.findings if each.level is level] for level in Level}
    by_level[Level.NOTE] += [
        _command("notice", text, file=path, line=str(line), endLine=str(last), title=title)
        for path, line, last, title, text in notices(report)
    ]
    if fails_for_gaps(report) or report.verdict in (Verdict.COULD_NOT_CHECK, Verdict.PARTLY_CHECKED):
        reasons = [f"{one_line(names[0])}: {why}" for why, names in unchecked_by_reason(report).items()]
        level = Level.WARNING if report.verdict is Verdict.PARTLY_CHECKED else Level.ERROR
        said = "\n".join([headline(report), *capped(reasons)])
        by_level[level].insert(0, _command(_COMMANDS[level], said, title="ranksweep"))
    return "\n".join(line for level, lines in by_level.items() for line in _within_limit(level, lines))


def _within_limit(level: Level, lines: list[str]) -> list[str]:
    """GitHub would drop the rest without a word."""
    if len(lines) <= MAX_OF_A_LEVEL:
        return lines
    said = f"{len(lines) - MAX_OF_A_LEVEL + 1} more are not marked on their lines. See the job's summary."
    return [*lines[: MAX_OF_A_LEVEL - 1], _command(_COMMANDS[level], said, title="ranksweep")]


def inert(text: str) -> str:
    """Wraps text for the log, so that the runner takes no line of it as a command."""
    token = secrets.token_hex(16)
    return f"::stop-commands::{token}\n{text}\n::{token}::"


def _finding(finding: Finding) -> str:
    return _command(
        _COMMANDS[finding.level],
        explanation(finding),
        file=finding.path,
        line=str(max(finding.line, 1)),
        title=f"{finding.kind} ({finding.evidence})",
    )


def _command(name: str, message: str, **properties: str) -> str:
    pairs = ",".join(f"{key}={_escaped(value, _IN_PROPERTY)}" for key, value in properties.items())
    return f"::{name} {pairs}::{_escaped(message, _IN_MESSAGE)}"


def _escaped(text: str, table: dict[str, str]) -> str:
    return printable(text.translate(str.maketrans(table)))
