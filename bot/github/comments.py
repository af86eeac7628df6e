"""The App's comments: the one review comment, and replies to commands. Each is safe to post twice."""

from enum import StrEnum

from bot.github.client import Client
from bot.github.events import nested
from bot.github.transport import ignore_not_found
from bot.model import Frozen

MARKER = "<!-- ranksweep -->"
_ANSWER_MARKER = "<!-- ranksweep answer"
_NOTICE_MARKER = "<!-- ranksweep notice -->"


class Comment(Frozen):
    text: str
    # Whether to create the comment, which notifies people. If False, only an existing one is edited.
    wanted: bool


class PostedComment(Frozen):
    id: int
    body: str = ""
    app_id: int | None = nested("performed_via_github_app", "id", default=None)
    author: str = nested("user", "login", default="")


async def post_comment(client: Client, pull: int, comment: Comment) -> None:
    body = f"{MARKER}\n{comment.text}"
    ours = await find_own_comments(client, pull, MARKER)
    # Delete duplicates: a create that timed out can take effect after its retry.
    for duplicate in ours[1:]:
        await delete_comment(client, duplicate.id)
    if ours and (ours[0].body.strip() == body.strip() or await _edit(client, ours[0].id, body)):
        return
    if comment.wanted:
        await client.post(f"issues/{pull}/comments", {"body": body})


async def find_own_comments(client: Client, pull: int, marker: str) -> list[PostedComment]:
    comments = await client.pages(f"issues/{pull}/comments?per_page=100", PostedComment)
    marked = [posted for posted in comments if posted.body.startswith(marker)]
    # Check the author, as anyone can paste the marker. GitHub may leave out the App, but not the login.
    is_in_doubt = any(posted.app_id is None and posted.author.endswith("[bot]") for posted in marked)
    login = await client.app.login() if is_in_doubt else None
    return [each for each in marked if each.app_id == client.app.credentials.app_id or each.author == login]


async def delete_comment(client: Client, comment: int) -> None:
    with ignore_not_found:
        await client.delete(f"issues/comments/{comment}")


async def _edit(client: Client, comment: int, body: str) -> bool:
    """Edits a comment. False if someone has just deleted it."""
    with ignore_not_found:
        await client.patch(f"issues/comments/{comment}", {"body": body})
        return True
    return False


class Reaction(StrEnum):
    DONE = "+1"
    REFUSED = "confused"


async def react(client: Client, comment: int, reaction: Reaction) -> None:
    with ignore_not_found:
        await client.post(f"issues/comments/{comment}/reactions", {"content": reaction})


async def answer(client: Client, pull: int, comment: int, text: str) -> None:
    """Replies to a command in a new comment, and deletes the replies to earlier commands."""
    marker = f"{_ANSWER_MARKER} {comment} -->"
    answers = await find_own_comments(client, pull, _ANSWER_MARKER)
    given = next((each for each in answers if each.body.startswith(marker)), None)
    for other in answers:
        if other is not given:
            await delete_comment(client, other.id)
    if given is None:
        await client.post(f"issues/{pull}/comments", {"body": f"{marker}\n{text}"})


async def post_notice_once(client: Client, pull: int, text: str) -> None:
    if not await find_own_comments(client, pull, _NOTICE_MARKER):
        await client.post(f"issues/{pull}/comments", {"body": f"{_NOTICE_MARKER}\n{text}"})
