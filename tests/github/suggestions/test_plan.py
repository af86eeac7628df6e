from dataclasses import replace

import pytest

from bot.github.suggestions.finding_key import FindingKey
from bot.github.suggestions.plan import MAX_EVER, MAX_OPEN, PostedSuggestion, plan
from bot.model import Fix, Level, Unchecked
from tests.github.suggestions.fixes import PATH, TEST, diff, finding, report

TEXT = "".join(f"x = batch(1)\nuse({number})\n" for number in range(20))
FIRST, SECOND = (finding(TEXT, line, "x = batch()", test) for line, test in [(1, TEST), (5, f"{TEST}_too")])
OUTDATED = range(0)


def steps(report, posted=(), text=TEXT):
    return plan(report, "c" * 40, {PATH: diff("", text).split("\n", 2)[2]}, posted)


def after(*findings):
    offers = enumerate(steps(report(*findings)).new)
    return [PostedSuggestion(n, f"N{n}", o.body, FindingKey.read(o.body), o.path, o.lines) for n, o in offers]


def test_what_a_suggestion_says(snapshot):
    fix = FIRST.fix.model_copy(update={"verified": False, "caution": "other ranks may wait"})
    posted = after(FIRST.model_copy(update={"fix": fix}), SECOND)
    withdrawn = steps(report(SECOND), posted[1:], text="other\n").reworded

    assert [each.body for each in posted] + [
        withdrawn[0][1],
        steps(report(), posted).resolved[0][1],
    ] == snapshot


def test_the_reports_text_stays_text():
    evil = "--> @team\n```suggestion\nrm()\n```"
    fix = Fix(diff=FIRST.fix.diff, verified=True, summary=evil, caution=evil)

    (posted,) = after(FIRST.model_copy(update={"fix": fix, "message": evil, "tests": ("t::a[-->]",)}))

    assert posted.key.tests == ("t::a[-->]",)
    assert posted.body.split("\n")[0].count("-->") == 1
    assert [line for line in posted.body.split("\n") if line.startswith("```")] == ["```suggestion", "```"]


def test_notes_and_a_second_fix_of_the_same_line_are_not_suggested():
    note, rival = SECOND.model_copy(update={"level": Level.NOTE}), finding(TEXT, 1, "y", "t::b", kind="hang")
    posted = after(FIRST, rival, note)

    assert [each.lines for each in posted] == [range(1, 2)]
    assert steps(report(FIRST, rival, note), posted).new == ()


def test_suggestions_are_capped_errors_first_and_a_rerun_adds_none():
    many = [finding(TEXT, 2 * n + 2, "y", f"t::{n}", level="warning") for n in range(15)] + [FIRST]
    posted = after(*many)

    assert (len(posted), posted[0].lines) == (MAX_OPEN, range(1, 2))
    assert steps(report(*many), posted).new == ()
    settled = replace(posted[1], key=posted[1].key.model_copy(update={"resolved": True}))
    assert steps(report(FIRST), [replace(settled, id=n) for n in range(MAX_EVER)]).new == ()


@pytest.mark.parametrize("tests", [True, False])
def test_of_two_identical_lines_only_the_fixed_one_is_resolved(tests):
    both = [each if tests else each.model_copy(update={"tests": ()}) for each in (FIRST, SECOND)]
    first, second = after(*both)

    outcome = steps(report(both[1]), [replace(first, lines=OUTDATED), second])

    assert ([each.id for each, _ in outcome.resolved], outcome.new, outcome.reworded) == ([first.id], (), ())


def test_an_edit_that_does_not_fix_the_line_neither_resolves_nor_repeats_its_suggestion():
    text = TEXT.replace("batch(1)", "batch(3)")

    outcome = steps(report(finding(text, 1, "x = batch()")), [replace(after(FIRST)[0], lines=OUTDATED)], text)

    assert (outcome.new, outcome.resolved) == ((), ())
    assert "```" not in outcome.reworded[0][1]


def test_a_second_fault_of_the_same_test_gets_its_own_suggestion():
    outcome = steps(report(finding(TEXT, 2, "use(all)")), [replace(after(FIRST)[0], lines=OUTDATED)])

    assert ([each.lines for each in outcome.new], outcome.resolved) == ([range(2, 3)], ())


def test_a_suggestion_follows_its_fix_and_stands_when_none_was_looked_for():
    posted = after(finding(TEXT, 1, "x = batch(2)", verified=False))

    ((_, text),) = steps(report(FIRST), posted).reworded

    assert "**Verified**" in text
    assert "x = batch()" in text
    assert steps(report(FIRST.model_copy(update={"fix": None})), posted).reworded == ()


def test_a_finding_that_comes_back_takes_up_its_old_comment():
    (posted,) = after(FIRST)
    ((_, text),) = steps(report(), [posted]).resolved
    settled = replace(posted, body=text, key=FindingKey.read(text))

    assert steps(report(), [settled]).resolved == ()
    again = steps(report(FIRST), [settled])
    assert (again.new, again.reworded) == ((), ((settled, posted.body),))


def gap(what, gap=True):
    return {"unchecked": [Unchecked(what=what, why="it was not", gap=gap)]}


@pytest.mark.parametrize(
    ("later", "resolved"),
    [
        (report(), True),
        (report(outcomes={}), True),
        (report(**gap("tests/test_other.py")), True),
        (report(**gap(f"values in {TEST}", gap=False)), True),
        (report(verdict="could-not-check"), False),
        (report(outcomes={}, static_only=True), False),
        (report(outcomes={}, **gap("tests/conftest.py")), False),
        (report(outcomes={}, **gap(PATH, gap=False)), False),
        (report(**gap(TEST, gap=False)), False),
        (report(outcomes={TEST: {1: "passed", 2: "skipped"}}), False),
        (report(outcomes={TEST: {1: "failed", 2: "failed"}}), False),
        (report(outcomes={TEST: {1: "passed"}}), False),
        (report(FIRST.model_copy(update={"level": Level.NOTE, "fix": None})), False),
    ],
)
def test_only_a_review_that_checked_a_finding_resolves_it(later, resolved):
    assert bool(steps(later, after(FIRST)).resolved) == resolved


def test_a_silent_loss_is_resolved_by_a_guard_but_not_by_values_that_were_not_compared():
    posted = after(finding(TEXT, 1, "y", kind="dropped-tokens", failing_counts=(3,)))

    assert steps(report(outcomes={TEST: {1: "passed", 2: "passed", 3: "failed"}}), posted).resolved
    assert not steps(report(**gap(f"values in {TEST}", gap=False)), posted).resolved
