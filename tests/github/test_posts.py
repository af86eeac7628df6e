import pytest
from markdown_it import MarkdownIt

from bot.github.posts import ReviewResult, check_result, comment_for, comment_for_both, refusal_note
from bot.model import Finding, Report, Unchecked, Verdict
from bot.render.annotations import annotations


def finding(level="error", **changes):
    fields = {"kind": "indivisible", "evidence": "reproduced", "path": "tests/test_a.py", "line": 4}
    return Finding(**{**fields, "level": level, "message": "axis 0 has size 1", **changes})


def outcome(verdict, *findings, static_only=False, **more):
    return ReviewResult(report=Report(verdict=verdict, findings=findings, static_only=static_only), **more)


def test_each_verdict_has_its_conclusion():
    assert {verdict.value: check_result(outcome(verdict)).conclusion for verdict in Verdict} == {
        "passed": "success",
        "partly-checked": "neutral",
        "failed": "failure",
        "could-not-check": "failure",
    }


@pytest.mark.parametrize("verdict", Verdict)
def test_code_that_was_not_run_never_satisfies_a_required_check(verdict):
    result = check_result(outcome(verdict, static_only=True, withheld="its author is a stranger"))

    assert result.conclusion == "action_required"
    assert "because its author is a stranger" in result.summary


@pytest.mark.parametrize(("level", "wanted"), [("error", True), ("warning", True), ("note", False)])
def test_only_errors_and_warnings_are_worth_a_comment(level, wanted):
    assert comment_for(outcome("passed", finding(level))).wanted == wanted


@pytest.mark.parametrize(
    ("review", "lead"),
    [
        (outcome("passed"), "**Resolved.**"),
        (outcome("partly-checked"), "**Resolved, as far as it was checked.**"),
        (outcome("could-not-check"), "**Not rechecked.**"),
        (outcome("passed", static_only=True), "**Not rechecked.**"),
        (outcome("failed", finding("note")), "**Only notes are left,**"),
    ],
)
def test_earlier_comment_is_called_resolved_only_if_the_tests_ran(review, lead):
    assert comment_for(review).text.startswith(lead)


@pytest.mark.parametrize("findings", [[], [finding("note")]], ids=["alone", "beside a note"])
def test_gap_that_fails_the_check_is_named_and_gets_a_comment_in_either_lane(findings):
    gap = Unchecked(what="split at a.py:1", why="no test runs it", gap=True)
    failed = ReviewResult(report=Report(verdict="failed", findings=findings, unchecked=[gap]))
    passed = outcome("passed")

    comments = [comment_for(failed), comment_for_both(failed, passed), comment_for_both(passed, failed)]

    assert [each.wanted and "Resolved" not in each.text for each in comments] == [True] * 3
    assert check_result(failed).title.startswith("Failed for gaps")
    assert annotations(failed.report).startswith("::error title=ranksweep::Failed for gaps")


def test_annotations_put_errors_first_and_need_a_real_place():
    findings = [finding("note", line=0), finding("warning"), finding(path=""), finding()]

    marks = check_result(outcome("failed", *findings)).annotations

    assert [(m.annotation_level, m.start_line) for m in marks] == [
        ("failure", 4),
        ("warning", 4),
        ("notice", 1),
    ]


def test_everything_at_once_fits_githubs_limits():
    findings = [finding(line=n, message="漢" * 300, traceback="漢" * 300) for n in range(1, 300)]
    errors = {"base_config_error": "`" * 70_000, "head_config_error": "漢" * 70_000}
    review = outcome("failed", finding(message="漢" * 70_000), *findings, withheld="of this", **errors)

    result = check_result(
        review.model_copy(update={"posting_note": refusal_note("comment", "refused " * 1000)})
    )

    assert len(result.summary.encode()) <= 65_535
    assert len(comment_for(review).text.encode()) <= 65_500
    assert max(len(mark.message.encode()) for mark in result.annotations) <= 64_000
    assert "Only 250 of the 300 findings" in result.summary


def test_config_error_quoting_the_pull_request_stays_text():
    error = "unknown key `\n```\n<img src=x> [link](y)`"

    html = MarkdownIt().render(check_result(outcome("passed", head_config_error=error)).summary)

    assert "&lt;img src=x&gt; [link](y)" in html
    assert "<img" not in html
