"""What the check and the comment say about a review. Nothing here talks to GitHub."""

from collections.abc import Collection, Iterator
from typing import Literal, Self

from bot.github.checks import Annotation, CheckResult, Conclusion
from bot.github.comment import Comment
from bot.github.lanes import APPROVE_BUTTON, GPU_BUTTON, Lane
from bot.github.orders import PREFIX
from bot.model import Finding, Frozen, Level, Report, Verdict
from bot.policy import CONFIG_PATH, Policy
from bot.render.markdown import block, code, markdown
from bot.render.words import capped, explanation, headline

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


class GpuOffer(Frozen):
    """How the repository's GPU lane is asked for."""

    label: str
    has_pools: bool

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(label=policy.gpu.label, has_pools=bool(policy.gpu.pools))


class Context(Frozen):
    """What only the service knows about a review."""

    # Why the pull request's code was not run, as Markdown.
    withheld: str | None = None
    # What is wrong with the base branch's config, and with the pull request's edit of it.
    base_config_error: str | None = None
    head_config_error: str | None = None
    offer: GpuOffer | None = None
    # Why a request for the GPUs was turned down, as Markdown.
    refusal: str | None = None
    # The config's `suggestions`.
    suggestions: bool = True

    def around(self, report: Report) -> "Outcome":
        return Outcome(**dict(self), report=report)


class Outcome(Context):
    report: Report


def check_result(
    outcome: Outcome,
    comment_refusal: str | None = None,
    run_url: str | None = None,
    labels: Collection[str] = (),
) -> CheckResult:
    """`labels` are the pull request's, in lower case."""
    title, conclusion = headline(outcome.report), _CONCLUSIONS[outcome.report.verdict]
    if outcome.head_config_error and conclusion != Conclusion.FAILURE:
        title, conclusion = f"This pull request makes {CONFIG_PATH} invalid", Conclusion.FAILURE
    if outcome.withheld:
        conclusion = Conclusion.ACTION_REQUIRED
    parts = list(notices(outcome))
    if comment_refusal:
        parts.append(f"The comment could not be posted: {code(_clip(comment_refusal, 200))}")
    closing = [*_gpu_advice(outcome, labels), *([f"[The workflow run]({run_url})"] if run_url else [])]
    placed = [finding for finding in outcome.report.findings if finding.path]
    placed.sort(key=lambda finding: list(Level).index(finding.level))
    if len(placed) > MAX_ANNOTATIONS:
        parts.append(f"Only {MAX_ANNOTATIONS} of the {len(placed)} findings are marked on their lines.")
    return CheckResult(
        conclusion=conclusion,
        title=_clip(title, MAX_TITLE_BYTES),
        summary=body(*parts, markdown(outcome.report), *closing),
        annotations=tuple(map(_annotation, placed[:MAX_ANNOTATIONS])),
        gpu_button=bool(outcome.offer and outcome.offer.has_pools),
        approve_button=bool(outcome.withheld),
    )


def cancelled_result(why: str, lane: Lane = Lane.CPU) -> CheckResult:
    more = " To run on GPUs, a commit now needs a new approval." if lane is Lane.GPU else ""
    return CheckResult(
        conclusion=Conclusion.CANCELLED,
        title=f"Cancelled: {why}",
        summary=f"This review stopped, as {why}.{more}",
        gpu_button=lane is Lane.GPU,
    )


def comment_for(outcome: Outcome, earlier_gpu: Report | None = None) -> Comment:
    """For a commit that has not run on GPUs. `earlier_gpu` is of the last one that has."""
    report = outcome.report
    parts = [*notices(outcome), markdown(report), *_gpu_advice(outcome)]
    if earlier_gpu and _is_news(earlier_gpu):
        commit = code((earlier_gpu.head or "")[:7])
        lead = (
            f"**Not rechecked on GPUs.** What the GPU run of commit {commit} found may still be there; this "
            "commit needs an approval of its own."
        )
        return Comment(
            text=body(*([*parts, lead] if _is_news(report) else [lead, *parts])), wanted=_is_news(report)
        )
    if _is_news(report):
        return Comment(text=body(*parts), wanted=True)
    if report.verdict == Verdict.COULD_NOT_CHECK or report.static_only:
        lead = "**Not rechecked.** What an earlier review found here may still be there."
    elif report.verdict == Verdict.PARTLY_CHECKED:
        lead = "**Resolved, as far as it was checked.** What an earlier review found here no longer shows."
    elif report.verdict == Verdict.FAILED:
        lead = "**Only notes are left,** but the config makes them fail the check."
    else:
        lead = "**Resolved.** What an earlier review found here is gone."
    return Comment(text=body(lead, *parts), wanted=False)


def _is_news(report: Report) -> bool:
    return any(finding.level != Level.NOTE for finding in report.findings)


def how_to_approve(offer: GpuOffer, check: str = "the `ranksweep` check") -> str:
    if not offer.has_pools:
        return (
            f"To run on GPUs, list runners under `gpu.pools` in `{CONFIG_PATH}`, then add the label "
            f"{code(offer.label)}."
        )
    return (
        f"Someone with write access can approve this commit for the GPUs: add the label {code(offer.label)} "
        f"(remove it first, if it is there), or press **{GPU_BUTTON['label']}** on {check}."
    )


def _gpu_advice(outcome: Outcome, labels: Collection[str] = ()) -> Iterator[str]:
    offer = outcome.offer
    if offer is None:
        return
    if wanting := list(dict.fromkeys(item.what for item in outcome.report.unchecked if item.needs_gpu)):
        names = capped([code(_clip(name, 300)) for name in wanting], 5)
        yield "Only a GPU can check:" + "".join(f"\n- {name}" for name in names)
        yield how_to_approve(offer)
    elif offer.has_pools and offer.label.lower() in labels:
        yield f"A label approves only the commit that it was added on. {how_to_approve(offer)}"


def notices(outcome: Outcome, ran_on_gpus: bool = False) -> Iterator[str]:
    if outcome.withheld and ran_on_gpus:
        yield f"On CPU only the static rules read this pull request, because {outcome.withheld}."
    elif outcome.withheld:
        command = f"{PREFIX} approve {outcome.report.head or ''}".strip()
        yield (
            f"**This pull request's code was not run,** because {outcome.withheld}. Only the static rules "
            "read it. To have the tests run, someone with write access can read the change and approve this "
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


def body(*parts: str) -> str:
    return _clip("\n\n".join(parts), MAX_BODY_BYTES)


def _clip(text: str, size: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."
