from dataclasses import replace

import pytest

from bot.github.repository import read_pull
from bot.github.suggestions.posting import suggest
from bot.github.transport import GitHubUnavailable, Refused
from bot.model import Fix
from tests.github.suggestions.fixes import PATH, diff, finding, report

TEXT = "def test_rows():\n    x = batch(1)\n    mix(x)\n"
FIXED = "    x = batch()"
FOUND = report(finding(TEXT, 2, FIXED))


@pytest.fixture
def pull(hosted, repo):
    return hosted.open_pull(repo.commit({PATH: TEXT}))


@pytest.fixture
def publish(client, pull):
    async def publish(report, **how):
        await suggest(client, pull.number, await read_pull(client, pull.number), report, **how)

    return publish


async def test_applying_each_suggestion_of_the_one_review_gives_what_git_makes_of_its_diff(
    publish, pull, repo
):
    files = {
        "crlf.py": (b"a\r\nb\r\nc\r\nd\r\n", b"a\r\nB\r\nC\r\nC\r\nd\r\n"),
        "ticks é.py": (b"a\nb\n", b"a\n'''\n```\n@team\n````suggestion\n'''\n"),
        "deleted.py": (b"a\nb\nc\n", b"a\nc\n"),
        "inserted.py": (b"\ta\n", b"import b\n\n\ta\n"),
    }
    pull.push(repo.commit({path: before for path, (before, _) in files.items()}))
    repo.write({path: after for path, (_, after) in files.items()})
    fixes = {path: Fix(diff=repo.git("diff", "--", path) + "\n", verified=True) for path in files}
    fixes["crlf.py"] = Fix(diff=diff(*(text.decode() for text in files["crlf.py"]), "crlf.py"), verified=True)

    await publish(report(*(finding(TEXT, 2, FIXED, path=path, fix=fix) for path, fix in fixes.items())))

    assert len(pull.reviews) == 1
    assert {each.path: each.applied_to(files[each.path][0]) for each in pull.review_comments} == {
        path: after for path, (_, after) in files.items()
    }


async def test_posted_once_through_a_lost_reply_a_rerun_and_a_push_and_then_resolved(
    github, publish, pull, repo
):
    github.spoil("create_review", applied=True)
    with pytest.raises(GitHubUnavailable):
        await publish(FOUND)
    await publish(FOUND)
    moved = "import os\n" + TEXT
    pull.push(repo.commit({PATH: moved}))
    await publish(report(finding(moved, 3, FIXED)))
    (comment,) = pull.review_comments
    assert (comment.lines_now, comment.edits) == ((3, 3), 0)

    pull.push(repo.commit({PATH: comment.applied_to(moved.encode())}))
    await publish(report())
    await publish(report())

    assert f"**Resolved.** The review of commit `{pull.head[:12]}`" in comment.body
    # The manifest does not ask for what resolving takes.
    assert (comment.suggested, comment.edits, comment.resolved) == (None, 1, False)
    assert (len(pull.reviews), github.calls.count("resolve_thread")) == (1, 1)


async def test_only_our_own_thread_is_resolved_where_the_app_may(github, publish, pull):
    github.auth.permissions["contents"] = "write"
    await publish(FOUND)
    (ours,) = pull.review_comments
    pasted = [replace(ours, id=n + 1, author=("mallory", "other[bot]")[n % 2]) for n in range(100)]
    pull.review_comments[:0] = pasted
    # A hundred are slow to validate.
    github.description = None

    await publish(report())

    assert [each for each in pull.review_comments if each.resolved or each.edits] == [ours]
    assert (ours.resolved, len(pull.review_comments)) == (True, 101)


async def test_a_pasted_marker_does_not_silence_us_and_a_late_duplicate_is_deleted(publish, pull):
    await publish(FOUND)
    pull.review_comments[0].author = "ranksweep"
    await publish(FOUND)
    pasted, ours = pull.review_comments
    pull.review_comments.append(replace(ours, id=ours.id + 100))

    await publish(FOUND)

    assert pull.review_comments == [pasted, ours]


async def test_nothing_is_posted_for_a_head_that_has_moved(client, pull, repo):
    seen = await read_pull(client, pull.number)
    pull.push(repo.commit())

    await suggest(client, pull.number, seen, FOUND)

    assert pull.reviews == []


async def test_a_review_with_nothing_to_offer_or_resolve_makes_no_call(github, publish):
    await publish(report())
    await publish(FOUND, offer=False)

    assert set(github.calls) == {"create_token", "get_pull"}


async def test_the_stand_in_refuses_a_review_with_a_line_outside_the_diff(github, client, pull):
    comments = [{"path": PATH, "body": "x", "line": line, "side": "RIGHT"} for line in (3, 4)]

    with pytest.raises(Refused, match="same hunk"):
        await client.post("pulls/1/reviews", {"event": "COMMENT", "body": "x", "comments": comments})

    assert pull.review_comments == []
    github.violations.clear()
