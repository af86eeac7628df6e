"""Posts, edits and resolves suggestions to match a report. It reads first, so it is safe to run twice."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from pydantic import Field

from bot.github.client import Client
from bot.github.events import nested
from bot.github.repository import Pull, read_patches, read_pull
from bot.github.suggestions.finding_key import FindingKey
from bot.github.suggestions.plan import NewSuggestion, PostedSuggestion, SuggestionPlan, plan
from bot.github.suggestions.wording import review_text
from bot.github.transport import Refused, ignore_not_found
from bot.model import Frozen, Report

_THREADS = """query Threads($owner: String!, $name: String!, $pull: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $pull) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved comments(first: 1) { nodes { id } } }
} } } }"""
_RESOLVE = """mutation Resolve($thread: ID!) {
  resolveReviewThread(input: {threadId: $thread}) { thread { id } }
}"""
_LIST = ("repository", "pullRequest", "reviewThreads")


class _ReviewComment(Frozen):
    id: int
    node_id: str
    body: str
    author: str | None = nested("user", "login", default=None)
    path: str
    start_line: int | None = None
    line: int | None = None
    original_commit_id: str
    original_line: int | None = None

    def posted(self, key: FindingKey) -> PostedSuggestion:
        lines = range(self.start_line or self.line, self.line + 1) if self.line else range(0)
        return PostedSuggestion(self.id, self.node_id, self.body, key, self.path, lines)


async def suggest(client: Client, number: int, pull: Pull, report: Report, offer: bool = True) -> None:
    """Updates the suggestions for the head's report. Without `offer`, it posts no new ones."""
    offer = offer and any(finding.fix for finding in report.findings)
    if not (offer or pull.review_comments):
        return
    patches = await read_patches(client, number) if offer else {}
    posted = await _our_suggestions(client, number)
    # In a thread, as webhooks must be answered however large the report is.
    steps = await asyncio.to_thread(plan, report, pull.head, patches, posted)
    # Patches and comments come with no commit, so check that the head has not moved meanwhile.
    has_work = steps.new or steps.reworded or steps.resolved
    if has_work and (await read_pull(client, number)).head == pull.head:
        await _apply_plan(steps, client, number, pull.head)


async def _apply_plan(steps: SuggestionPlan, client: Client, number: int, head: str) -> None:
    if steps.resolved:
        # Resolve before the edit, which marks the work as done. Without the permission, only the edit
        # happens.
        with suppress(Refused):
            await resolve_threads(client, number, {each.node_id for each, _ in steps.resolved})
    for each, text in (*steps.resolved, *steps.reworded):
        with ignore_not_found:
            await client.patch(f"pulls/comments/{each.id}", {"body": text})
    if steps.new:
        review = {"commit_id": head, "event": "COMMENT", "body": review_text(len(steps.new))}
        await client.post(f"pulls/{number}/reviews", {**review, "comments": list(map(_draft, steps.new))})


def _draft(offer: NewSuggestion) -> dict[str, object]:
    start = {"start_line": offer.lines[0], "start_side": "RIGHT"} if len(offer.lines) > 1 else {}
    return {"path": offer.path, "body": offer.body, "line": offer.lines[-1], "side": "RIGHT", **start}


async def _our_suggestions(client: Client, number: int) -> list[PostedSuggestion]:
    comments = await client.pages(f"pulls/{number}/comments?per_page=100", _ReviewComment)
    marked = [(each, key) for each in comments if (key := FindingKey.read(each.body))]
    # Anyone can paste a marker, and a review comment names its author but not its App.
    login = await client.app.login() if marked else None
    ours: dict[object, PostedSuggestion] = {}
    for each, key in marked:
        # Delete duplicates: a create that timed out can take effect after its retry.
        place = (each.original_commit_id, each.path, each.original_line, key.kind, key.source)
        if each.author == login and ours.setdefault(place, each.posted(key)).id != each.id:
            with ignore_not_found:
                await client.delete(f"pulls/comments/{each.id}")
    return list(ours.values())


class _ReviewThread(Frozen):
    id: str
    resolved: bool = Field(validation_alias="isResolved")
    first_comment: str = nested("comments", "nodes", 0, "id", default="")


class _ThreadPage(Frozen):
    threads: list[_ReviewThread] = nested(*_LIST, "nodes")
    more: bool = nested(*_LIST, "pageInfo", "hasNextPage")
    end: str | None = nested(*_LIST, "pageInfo", "endCursor")


async def resolve_threads(client: Client, pull: int, first_comments: Collection[str]) -> None:
    """Resolves the threads that begin with these comments' node ids. It takes `contents: write`."""
    async for thread in _threads(client, pull):
        if thread.first_comment in first_comments and not thread.resolved:
            await client.graphql(_RESOLVE, {"thread": thread.id})


async def _threads(client: Client, pull: int) -> AsyncIterator[_ReviewThread]:
    owner, _, name = client.repository.name.partition("/")
    more, after = True, None
    while more:
        which = {"owner": owner, "name": name, "pull": pull, "after": after}
        page = _ThreadPage.model_validate(await client.graphql(_THREADS, which))
        more, after = page.more, page.end
        for thread in page.threads:
            yield thread
