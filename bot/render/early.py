"""Findings that are told while the review goes on: to a person, and in a line of JSON to a program."""

from collections.abc import Sequence

from pydantic import ValidationError

from bot.model import Finding, Frozen, counted
from bot.render.markdown import document, finding_section
from bot.render.words import json_text, one_line, title

MAX_FINDINGS = 10
# A reader drops longer lines.
MAX_LINE_BYTES = 2**16
_MAX_TEXT = 2000


class _Line(Frozen):
    found: Finding


def as_text(finding: Finding) -> str:
    lines = [
        f"found {finding.level}[{finding.kind}] at {finding.location}: {title(finding)}",
        f"  see it: {finding.command}",
    ]
    return "\n".join(map(one_line, lines))


def as_json(finding: Finding) -> str:
    short = {"traceback": "", "tests": finding.tests[:5], "message": finding.message[:_MAX_TEXT]}
    return json_text(_Line(found=finding.model_copy(update=short)))


def from_json(line: bytes) -> Finding | None:
    try:
        return _Line.model_validate_json(line).found
    except ValidationError:
        return None


def so_far(findings: Sequence[Finding]) -> tuple[str, str]:
    """Gives the title and the summary of a check that is still running."""
    opening = "These are confirmed. The rest of the review may add more, find their causes, and offer fixes."
    summary = document([opening], [finding_section(each) for each in findings], [])
    return f"Still running: {counted(len(findings), 'finding')} so far", summary
