import pytest

from bot.github.comments import MARKER, Comment, post_comment
from bot.github.transport import GitHubUnavailable
from tests.standin.shapes import APP_ID


async def say(client, pull, text, wanted=True):
    await post_comment(client, pull.number, Comment(text=text, wanted=wanted))


async def test_unwanted_comment_only_replaces_an_earlier_one(client, pull):
    await say(client, pull, "clean", wanted=False)
    assert pull.comments == []

    await say(client, pull, "broken")
    await say(client, pull, "clean", wanted=False)
    await say(client, pull, "clean", wanted=False)

    assert [(comment.body, comment.edits) for comment in pull.comments] == [(f"{MARKER}\nclean", 1)]


async def test_marker_pasted_by_a_person_or_another_app_is_left_alone(client, pull):
    pull.comment(f"{MARKER}\nmine", by="mallory")
    pull.comment(f"{MARKER}\nmine", by="other[bot]", app_id=9)

    await say(client, pull, "ours")

    assert [comment.body.split()[-1] for comment in pull.comments] == ["mine", "mine", "ours"]


async def test_comment_is_found_beyond_the_first_page(client, pull):
    for number in range(101):
        pull.comment(f"remark {number}", by="someone")

    await say(client, pull, "first")
    await say(client, pull, "second")

    assert [comment.body for comment in pull.comments[101:]] == [f"{MARKER}\nsecond"]


@pytest.mark.parametrize("status", [502, None])
async def test_lost_reply_does_not_post_twice(github, client, pull, status):
    github.spoil("create_comment", status=status, applied=True)
    with pytest.raises(GitHubUnavailable):
        await say(client, pull, "broken")

    await say(client, pull, "broken")

    assert len(pull.comments) == 1


async def test_comment_deleted_just_before_the_edit_is_posted_again(github, client, pull):
    await say(client, pull, "first")
    github.spoil("update_comment", status=404)

    await say(client, pull, "second")

    assert github.calls[-2:] == ["update_comment", "create_comment"]


async def test_duplicate_left_by_a_call_that_took_effect_late_is_deleted(client, pull):
    first, _ = (pull.comment(f"{MARKER}\nOld", "ranksweep[bot]", APP_ID) for _ in range(2))

    await post_comment(client, pull.number, Comment(text="New", wanted=True))

    assert [(each.id, each.body) for each in pull.comments] == [(first.id, f"{MARKER}\nNew")]


async def test_comment_that_names_no_app_is_found_by_its_author(github, client, pull):
    github.names_apps = False
    pull.comment(f"{MARKER}\ntheirs", by="other[bot]")

    await say(client, pull, "first")
    await say(client, pull, "second")

    assert [comment.body.split()[-1] for comment in pull.comments] == ["theirs", "second"]
