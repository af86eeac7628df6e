import math

import pytest

from bot.service.publish import SUGGESTION_TRIES
from tests.github.suggestions.fixes import PATH, finding, report
from tests.service.canned import reporting
from tests.service.projects import CONFIG

TEXT = "def test_rows():\n    x = batch(1)\n"


@pytest.fixture
def review(service, hosted, repo):
    def review():
        found = reporting(report(finding(TEXT, 2, "    x = batch()")))
        pull = hosted.open_pull(repo.commit({PATH: TEXT, **found}))
        service.settle()
        assert pull.checks[-1].title == "Depends on the device count: 1 error"
        assert "indivisible" in pull.comments[0].body
        return pull

    return review


def test_a_suggestion_follows_the_check_and_outlasts_a_lost_reply(github, review):
    github.spoil("create_review", applied=True)

    pull = review()

    assert [each.suggested for each in pull.review_comments] == ["    x = batch()\n"]
    assert "update_check" not in github.calls[github.calls.index("create_review") :]


@pytest.mark.parametrize(("status", "tries"), [(422, 1), (403, 1), (502, SUGGESTION_TRIES)])
def test_a_failure_to_suggest_costs_neither_the_check_nor_the_comment(github, review, status, tries):
    github.spoil("create_review", status=status, errors=("Line could not be resolved",), times=math.inf)

    pull = review()

    assert (github.calls.count("create_review"), len(pull.checks), pull.comments[0].edits) == (tries, 1, 0)


def test_the_config_turns_suggestions_off(review, hosted, repo):
    hosted.set_branch("main", repo.commit({CONFIG: "Suggestions: Off\n"}))

    assert review().reviews == []
