"""The one comment that the App keeps on a pull request."""

from http import HTTPStatus

from pydantic import AliasPath, Field

from bot.github.client import Client, Refused
from bot.model import Frozen

MARKER = "<!-- ranksweep -->"


class Comment(Frozen):
    text: str
    # Whether it is worth a notification. If not, it only replaces what an earlier review said.
    wanted: bool


class _Posted(Frozen):
    id: int
    body: str = ""
    app_id: int | None = Field(default=None, validation_alias=AliasPath("performed_via_github_app", "id"))


async def post_comment(client: Client, pull: int, comment: Comment) -> None:
    body = f"{MARKER}\n{comment.text}"
    posted = await _find(client, pull)
    if posted and (posted.body.strip() == body.strip() or await _edit(client, posted.id, body)):
        return
    if comment.wanted:
        await client.post(f"issues/{pull}/comments", {"body": body})


async def _find(client: Client, pull: int) -> _Posted | None:
    comments = map(_Posted.model_validate, await client.pages(f"issues/{pull}/comments?per_page=100"))
    # Anyone can paste the marker.
    ours = (posted for posted in comments if posted.app_id == client.app.credentials.app_id)
    return next((posted for posted in ours if posted.body.startswith(MARKER)), None)


async def _edit(client: Client, comment: int, body: str) -> bool:
    """False if someone has just deleted it."""
    try:
        await client.patch(f"issues/comments/{comment}", {"body": body})
    except Refused as refusal:
        if refusal.status == HTTPStatus.NOT_FOUND:
            return False
        raise
    return True
