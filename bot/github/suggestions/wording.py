"""Writes a suggestion's text. The report's own text goes only into code spans and fenced blocks."""

from collections.abc import Sequence

from bot.github.suggestions.finding_key import MAX_COUNTS, FindingKey
from bot.model import Finding, Fix, counted, on_devices
from bot.render.markdown import backticks, code
from bot.render.words import title


def review_text(suggestions: int) -> str:
    return f"{counted(suggestions, 'suggested change')}. The evidence is in ranksweep's comment."


def suggestion_text(finding: Finding, fix: Fix, lines: Sequence[str]) -> str:
    fence = backticks("\n".join(lines), 3)
    parts = [
        _heading(finding),
        "\n".join([f"{fence}suggestion", *lines, fence]),
        f"{_verification(fix)} {code(fix.summary) if fix.summary else ''}".strip(),
        *([f"**Before you apply it:** {code(fix.caution)}"] if fix.caution else []),
    ]
    return "\n\n".join(parts)


def withdrawn_text(finding: Finding) -> str:
    where = "The fix is in ranksweep's comment" if finding.fix else "See ranksweep's comment"
    return f"{_heading(finding)}\n\nWhat was suggested here no longer applies. {where}."


def resolved_text(key: FindingKey, head: str) -> str:
    marker = key.model_copy(update={"resolved": True}).marker
    return f"{marker}\n**Resolved.** The review of commit {code(head[:12])} no longer has this finding."


def _heading(finding: Finding) -> str:
    what = f"{finding.level.capitalize()}, {finding.kind} ({finding.evidence})"
    return f"{FindingKey.of(finding).marker}\n**{what}:** {code(title(finding))}"


def _verification(fix: Fix) -> str:
    if not fix.verified:
        return "**Unverified:** no run has shown that this mends it."
    counts = [count for count in range(1, MAX_COUNTS + 1) if count in fix.counts]
    return f"**Verified** by running it{f' on {on_devices(counts)}' if counts else ''}."
