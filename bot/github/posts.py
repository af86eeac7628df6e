"""Writes the text of checks and comments. Nothing here talks to GitHub."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, Self

from bot.github.breakage import Breakage
from bot.github.checks import APPROVE_BUTTON, GPU_BUTTON, Annotation, CheckProgress, CheckResult, Conclusion
from bot.github.comments import Comment
from bot.github.events import Lane
from bot.github.slash_commands import COMMAND_PREFIX
from bot.model import Finding, Frozen, Level, Report, Verdict, counted
from bot.policy import CONFIG_PATH, Policy
from bot.policy.gpu import Pool, which_runners
from bot.render.joining import Standing, join, left_by_cpu
from bot.render.markdown import block, code, markdown
from bot.render.side_by_side import side_by_side
from bot.render.words import Notice, capped, explanation, fails_for_gaps, headline, notices

# GitHub's limits are in characters, but it may count bytes.
MAX_BODY_BYTES = 65_000
MAX_TITLE_BYTES = 255
MAX_QUOTE_BYTES = 1_000
MAX_ANNOTATIONS = 250

_MAY_REMAIN = "What an earlier review found here may still be there."
_SKIPPED, _PASSED_OVER = "Skipped", "Not run on GPUs: "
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
# GitHub requires the same checks of a merge group as of its pull requests, so this must not block.
NOT_FOR_GROUPS = CheckResult(
    conclusion=Conclusion.NEUTRAL,
    title="Not run on GPUs: a merge group runs on CPU only",
    summary="Where this check is required, each pull request passed it before it could join the queue.",
)


class GpuOffer(Frozen):
    """What a check needs in order to say how to ask for a GPU run."""

    label: str
    has_pools: bool

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(label=policy.gpu.label, has_pools=bool(policy.gpu.pools))


class ReviewContext(Frozen):
    """What the service knows about a review besides its report."""

    # Why the pull request's code was not run, as Markdown.
    withheld: str | None = None
    # What is wrong with the base branch's config, and with the pull request's edit of it.
    base_config_error: str | None = None
    head_config_error: str | None = None
    offer: GpuOffer | None = None
    # Why a request for the GPUs was turned down, as Markdown.
    refusal: str | None = None
    suggestions: bool = True
    # Why the config leaves the pull request out, as Markdown.
    skipped: str | None = None


class ReviewResult(ReviewContext):
    report: Report
    # The rest is set on publishing. Whether the config turned a failing check into a neutral one.
    advisory: bool = False
    # What became of the comment or the issue, as Markdown, if the check must say so.
    posting_note: str | None = None
    # Only for a scheduled sweep: its errors, and earlier ones that it could not recheck.
    broken: tuple[Breakage, ...] = ()


def check_result(
    outcome: ReviewResult, run_url: str | None = None, labels: Collection[str] = ()
) -> CheckResult:
    """The completed check for a result. `labels` are the pull request's, in lower case."""
    if outcome.skipped:
        return skipped_result(outcome.skipped)
    result = _refusal_result(outcome) if outcome.refusal else _review_result(outcome, run_url, labels)
    return _as_advisory(result) if outcome.advisory else result


def _as_advisory(result: CheckResult) -> CheckResult:
    lead = f"**Advisory:** without `advisory: true` in `{CONFIG_PATH}`, this check would not pass."
    lowered = (
        each.model_copy(update={"annotation_level": "warning"})
        if each.annotation_level == "failure"
        else each
        for each in result.annotations
    )
    changes = {
        "conclusion": Conclusion.NEUTRAL,
        "title": _clip(f"Advisory: {result.title}", MAX_TITLE_BYTES),
        "summary": _join(lead, result.summary),
        "annotations": tuple(lowered),
    }
    return result.model_copy(update=changes)


def refusal_note(what: str, refusal: str) -> str:
    return f"The {what} could not be posted: {code(_clip(refusal, 200))}"


def _review_result(outcome: ReviewResult, run_url: str | None, labels: Collection[str]) -> CheckResult:
    title, conclusion = headline(outcome.report), _CONCLUSIONS[outcome.report.verdict]
    if outcome.head_config_error and conclusion != Conclusion.FAILURE:
        title, conclusion = f"This pull request makes {CONFIG_PATH} invalid", Conclusion.FAILURE
    if outcome.withheld:
        conclusion = Conclusion.ACTION_REQUIRED
    parts = list(_notices(outcome))
    if outcome.posting_note:
        parts.append(outcome.posting_note)
    closing = [*_gpu_advice(outcome, labels), *([f"[The workflow run]({run_url})"] if run_url else [])]
    placed = [finding for finding in outcome.report.findings if finding.path]
    placed.sort(key=lambda finding: list(Level).index(finding.level))
    if len(placed) > MAX_ANNOTATIONS:
        parts.append(f"Only {MAX_ANNOTATIONS} of the {len(placed)} findings are marked on their lines.")
    annotations = [*map(_annotation, placed), *map(_notice, notices(outcome.report))]
    return CheckResult(
        conclusion=conclusion,
        title=_clip(title, MAX_TITLE_BYTES),
        summary=_join(*parts, markdown(outcome.report), *closing),
        annotations=tuple(annotations[:MAX_ANNOTATIONS]),
        gpu_button=bool(outcome.offer and outcome.offer.has_pools),
        approve_button=bool(outcome.withheld),
    )


def not_for_gpus(why: str, may_approve: bool) -> CheckResult:
    """For a commit of which the config wants no GPU run. Where the check is required, it must not block."""
    return CheckResult(
        conclusion=Conclusion.NEUTRAL,
        title=_PASSED_OVER + why,
        summary=f"By `gpu.auto` in `{CONFIG_PATH}`, this commit needs no run on GPUs: {why}.",
        gpu_button=may_approve,
    )


def skipped_result(why: str, lane: Lane = Lane.CPU) -> CheckResult:
    return CheckResult(
        conclusion=Conclusion.SKIPPED,
        title=_SKIPPED,
        summary=f"Nothing was checked, because {why}.",
        gpu_button=lane is Lane.GPU,
    )


def waives_gpus(title: str) -> bool:
    """Whether a GPU check with this title satisfies a required one without a run."""
    return title.startswith((_SKIPPED, _PASSED_OVER))


def cancelled_result(why: str, lane: Lane = Lane.CPU) -> CheckResult:
    more = " To run on GPUs, a commit now needs a new approval." if lane is Lane.GPU else ""
    return CheckResult(
        conclusion=Conclusion.CANCELLED,
        title=f"Cancelled: {why}",
        summary=f"This review stopped, as {why}.{more}",
        gpu_button=lane is Lane.GPU,
    )


def comment_for(outcome: ReviewResult, earlier_gpu: Report | None = None) -> Comment:
    """The comment for a commit with no GPU result. `earlier_gpu` is that of the last commit that had one."""
    report = outcome.report
    parts = [*_notices(outcome), markdown(report), *_gpu_advice(outcome)]
    if earlier_gpu and _has_problems(earlier_gpu):
        commit = code((earlier_gpu.head or "")[:7])
        lead = (
            f"**Not rechecked on GPUs.** What the GPU run of commit {commit} found may still be there; this "
            "commit needs an approval of its own."
        )
        wanted = _has_problems(report)
        return Comment(text=_join(*parts, lead) if wanted else _join(lead, *parts), wanted=wanted)
    if _has_problems(report):
        return Comment(text=_join(*parts), wanted=True)
    if report.verdict == Verdict.COULD_NOT_CHECK or report.static_only:
        lead = f"**Not rechecked.** {_MAY_REMAIN}"
    else:
        lead = _resolved(report.verdict == Verdict.FAILED, report.verdict == Verdict.PARTLY_CHECKED)
    return Comment(text=_join(lead, *parts), wanted=False)


def _resolved(notes_fail: bool, has_gaps: bool) -> str:
    """The first line of a comment whose errors and warnings are gone."""
    if notes_fail:
        return "**Only notes are left,** but the config makes them fail the check."
    if has_gaps:
        return "**Resolved, as far as it was checked.** What an earlier review found here no longer shows."
    return "**Resolved.** What an earlier review found here is gone."


def _has_problems(report: Report) -> bool:
    """Whether it is worth a comment. A gap is, only where the config makes it fail the check."""
    is_hidden = any(each.hides for each in report.overrides)
    return fails_for_gaps(report) or is_hidden or any(each.level != Level.NOTE for each in report.findings)


def _approval_advice(offer: GpuOffer, check: str = "the `ranksweep` check") -> str:
    if not offer.has_pools:
        return (
            f"To run on GPUs, list runners under `gpu.pools` in `{CONFIG_PATH}`, then add the label "
            f"{code(offer.label)}."
        )
    return (
        f"Someone with write access can approve this commit for the GPUs: add the label {code(offer.label)} "
        f"(remove it first, if it is there), or press **{GPU_BUTTON['label']}** on {check}."
    )


def _gpu_advice(outcome: ReviewResult, labels: Collection[str] = ()) -> Iterator[str]:
    offer = outcome.offer
    if offer is None:
        return
    if wanting := list(dict.fromkeys(item.what for item in outcome.report.unchecked if item.needs_gpu)):
        names = capped([code(_clip(name, 300)) for name in wanting], 5)
        yield "Only a GPU can check:" + "".join(f"\n- {name}" for name in names)
        yield _approval_advice(offer)
    elif offer.has_pools and offer.label.lower() in labels:
        yield f"A label approves only the commit that it was added on. {_approval_advice(offer)}"


def _notices(outcome: ReviewResult, ran_on_gpus: bool = False) -> Iterator[str]:
    if outcome.withheld and ran_on_gpus:
        yield f"On CPU only the static rules read this pull request, because {outcome.withheld}."
    elif outcome.withheld:
        command = f"{COMMAND_PREFIX} approve {outcome.report.head or ''}".strip()
        read = " Only the static rules read it." * outcome.report.static_only
        yield (
            f"**This pull request's code was not run,** because {outcome.withheld}.{read} "
            "To have the tests run, someone with write access can read the change and approve this "
            f"commit: press **{APPROVE_BUTTON['label']}** on the `ranksweep` check, or comment "
            f"{code(command)}."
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


def _notice(notice: Notice) -> Annotation:
    return Annotation(
        path=notice.path,
        start_line=notice.line,
        end_line=notice.last_line,
        annotation_level="notice",
        title=notice.title,
        message=_clip(notice.text, 60_000),
    )


def _join(*parts: str) -> str:
    return _clip("\n\n".join(parts), MAX_BODY_BYTES)


def _clip(text: str, size: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."


def _refusal_result(outcome: ReviewResult) -> CheckResult:
    offer = outcome.offer if outcome.offer and outcome.offer.has_pools else None
    advice = [_approval_advice(offer, "this check")] if offer else []
    return CheckResult(
        conclusion=Conclusion.ACTION_REQUIRED,
        title="Not run on GPUs",
        summary=_join(f"**This commit was not run on GPUs,** because {outcome.refusal}.", *advice),
        gpu_button=offer is not None,
    )


def comment_for_both(cpu: ReviewResult | None, gpu: ReviewResult) -> Comment:
    on_cpu = cpu.report if cpu else None
    parts = [*(_notices(cpu, ran_on_gpus=True) if cpu else ()), side_by_side(on_cpu, gpu.report)]
    standing = [each.finding for each in join(on_cpu, gpu.report) if each.standing is not Standing.CLEARED]
    reports = [report for report in (on_cpu, gpu.report) if report]
    is_hidden = any(each.hides for each in reports[0].overrides)
    if is_hidden or any(map(fails_for_gaps, reports)) or any(each.level != Level.NOTE for each in standing):
        return Comment(text=_join(*parts), wanted=True)
    verdicts = {report.verdict for report in reports}
    if on_cpu is None or on_cpu.static_only or Verdict.COULD_NOT_CHECK in verdicts:
        lead = f"**Not rechecked in full.** {_MAY_REMAIN}"
    else:
        has_gaps = any(item.gap for item in (*left_by_cpu(on_cpu, gpu.report), *gpu.report.unchecked))
        lead = _resolved(bool(standing) and Verdict.FAILED in verdicts, has_gaps)
    return Comment(text=_join(lead, *parts), wanted=False)


def queued_progress(positions: range, pool: Pool, approver: str | None) -> CheckProgress:
    place = f"{positions[0]} to {positions[-1]}" if len(positions) > 1 else positions[0]
    why = f"{code(approver)} approved this commit" if approver else "The config asks for this run"
    return CheckProgress(
        running=False,
        title=f"Position {place} in the queue",
        summary=(
            f"{why}. It waits for pool {code(pool.name)}, which "
            f"runs {counted(pool.jobs, 'job')} at a time on {counted(pool.gpus, 'GPU')}. A push cancels it."
        ),
    )


def run_progress(running: bool, runs_on: Sequence[str], group: str | None, url: str | None) -> CheckProgress:
    state = "is on" if running else "waits for"
    return CheckProgress(
        running=running,
        title="Running" if running else "Waiting for a runner",
        summary=f"[The workflow run]({url}) {state} a runner {which_runners(runs_on, group, code)}.",
    )
