"""The App's one issue in a repository. Posting it twice does no harm."""

from urllib.parse import urlencode

from bot.github.client import Client
from bot.model import Frozen

MARKER = "<!-- ranksweep sweep -->"


class Issue(Frozen):
    title: str
    text: str
    is_resolved: bool
    # If False, an issue that a person has closed stays closed.
    has_news: bool


class _PostedIssue(Frozen):
    number: int
    state: str
    body: str | None = None


async def post_issue(client: Client, issue: Issue) -> int | None:
    """Creates, updates, reopens or closes the issue. Returns its number, or None if there is none to see."""
    query = urlencode({"creator": await client.app.login(), "state": "all", "per_page": 100})
    listed = await client.pages(f"issues?{query}", _PostedIssue)
    ours = min((each for each in listed if MARKER in (each.body or "")), key=lambda e: e.number, default=None)
    content = {"title": issue.title, "body": f"{MARKER}\n{issue.text}"}
    if issue.is_resolved:
        if ours and ours.state == "open":
            await client.patch(f"issues/{ours.number}", {**content, "state": "closed"})
        return None
    if ours is None:
        return _PostedIssue.model_validate(await client.post("issues", content)).number
    await client.patch(f"issues/{ours.number}", {**content, **({"state": "open"} if issue.has_news else {})})
    return ours.number
