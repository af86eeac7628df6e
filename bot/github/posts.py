"""What the check and the comment say about a review. Nothing here talks to GitHub."""

from collections.abc import Iterator
from typing import Literal

from bot.github.checks import Annotation, CheckResult, Conclusion
from bot.github.comment import Comment
from bot.model import Finding, Frozen, Level, Report, Verdict
from bot.policy import CONFIG_PATH
from bot.render.markdown import block, code, markdown
from bot.render.words import explanation, headline

# GitHub's limits are in characters, but it may count bytes.
MAX_BODY_BYTES = 65_000
MAX_TITLE_BYTES = 255
MAX_QUOTE_BYTES = 1_000
MAX_ANNOTATIONS = 250

_CONCLUSIONS = {
    Verdict.PASSED: Conclusion.SUCCESS,
    Verdict.PARTLY_CHECKED: Conclusion.NEUTRAL,
    Verdict.FAILED: Conclusion.FAILURE,
    # Neutral and skipped would satisfy a required check.
    Verdict.COULD_NOT_CHECK: Conclusion.FAILURE,
}
_LEVELS: dict[Level, Literal["failure", "warning", "notice"]] = {
    Level.ERROR: "failure",
    Level.WARNING: "warning",
    Level.NOTE: "notice",
}


class Outcome(Frozen):
    """A report, and what only the service knows about it."""

    report: Report
    # Why the pull request's code was not run, as Markdown.
    withheld: str | None = None
    # What is wrong with the base branch's config, and with the pull request's edit of it.
    base_config_error: str | None = None
    head_config_error: str | None = None


def check_result(outcome: Outcome, comment_refusal: str | None = None) -> CheckResult:
    title, conclusion = headline(outcome.report), _CONCLUSIONS[outcome.report.verdict]
    if outcome.head_config_error and conclusion != Conclusion.FAILURE:
        title, conclusion = f"This pull request makes {CONFIG_PATH} invalid", Conclusion.FAILURE
    if outcome.withheld:
        conclusion = Conclusion.ACTION_REQUIRED
    parts = list(_notices(outcome))
    if comment_refusal:
        parts.append(f"The comment could not be posted: {code(_clip(comment_refusal, 200))}")
    placed = [finding for finding in outcome.report.findings if finding.path]
    placed.sort(key=lambda finding: list(Level).index(finding.level))
    if len(placed) > MAX_ANNOTATIONS:
        parts.append(f"Only {MAX_ANNOTATIONS} of the {len(placed)} findings are marked on their lines.")
    return CheckResult(
        conclusion=conclusion,
        title=_clip(title, MAX_TITLE_BYTES),
        summary=_body(*parts, markdown(outcome.report)),
        annotations=tuple(map(_annotation, placed[:MAX_ANNOTATIONS])),
    )


def cancelled_result(why: str) -> CheckResult:
    return CheckResult(
        conclusion=Conclusion.CANCELLED, title=f"Cancelled: {why}", summary=f"This review stopped, as {why}."
    )


def comment_for(outcome: Outcome) -> Comment:
    report = outcome.report
    if any(finding.level != Level.NOTE for finding in report.findings):
        return Comment(text=_body(*_notices(outcome), markdown(report)), wanted=True)
    if report.verdict == Verdict.COULD_NOT_CHECK or report.static_only:
        lead = "**Not rechecked.** What an earlier review found here may still be there."
    elif report.verdict == Verdict.PARTLY_CHECKED:
        lead = "**Resolved, as far as it was checked.** What an earlier review found here no longer shows."
    elif report.verdict == Verdict.FAILED:
        lead = "**Only notes are left,** but the config makes them fail the check."
    else:
        lead = "**Resolved.** What an earlier review found here is gone."
    return Comment(text=_body(lead, *_notices(outcome), markdown(report)), wanted=False)


def _notices(outcome: Outcome) -> Iterator[str]:
    if outcome.withheld:
        yield (
            f"**This pull request's code was not run,** because {outcome.withheld}. Only the static rules "
            "read it. To have the tests run, someone with write access can read the change and open a pull "
            "request with it from a branch of this repository."
        )
    if outcome.base_config_error:
        yield (
            "**The base branch's config is not valid.** Until that is mended, only a pull request that "
            "mends it can be reviewed, and with the default settings."
        )
        yield block(_clip(outcome.base_config_error, MAX_QUOTE_BYTES))
    if outcome.head_config_error:
        yield "**The config in this pull request is not valid.** Once merged, it would stop every review."
        yield block(_clip(outcome.head_config_error, MAX_QUOTE_BYTES))


def _annotation(finding: Finding) -> Annotation:
    line = max(finding.line, 1)
    return Annotation(
        path=finding.path,
        start_line=line,
        end_line=line,
        annotation_level=_LEVELS[finding.level],
        title=f"{finding.kind} ({finding.evidence})",
        message=_clip(explanation(finding), 60_000),
    )


def _body(*parts: str) -> str:
    return _clip("\n\n".join(parts), MAX_BODY_BYTES)


def _clip(text: str, size: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."
