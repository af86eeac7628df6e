"""Brings a pull request's suggestions in line with a report. It looks first, so it can run twice."""

import asyncio
from contextlib import suppress

from pydantic import AliasPath, Field

from bot.github.client import Client, Refused
from bot.github.contents import read_patches
from bot.github.pulls import Pull, read_pull
from bot.github.suggestions.identity import Identity
from bot.github.suggestions.plan import Offer, Plan, Posted, plan
from bot.github.suggestions.threads import resolve_threads
from bot.github.suggestions.wording import review_text
from bot.github.transport import unless_gone
from bot.model import Frozen, Report


class _Comment(Frozen):
    id: int
    node_id: str
    body: str
    author: str | None = Field(default=None, validation_alias=AliasPath("user", "login"))
    path: str
    start_line: int | None = None
    line: int | None = None
    original_commit_id: str
    original_line: int | None = None

    def posted(self, identity: Identity) -> Posted:
        lines = range(self.start_line or self.line, self.line + 1) if self.line else range(0)
        return Posted(self.id, self.node_id, self.body, identity, self.path, lines)


async def suggest(client: Client, number: int, pull: Pull, report: Report, offer: bool = True) -> None:
    """`report` is of the pull request's head. Without `offer`, only earlier suggestions are looked after."""
    offer = offer and any(finding.fix for finding in report.findings)
    if not (offer or pull.review_comments):
        return
    patches = await read_patches(client, number) if offer else {}
    posted = await _ours(client, number)
    # In a thread, as webhooks must be answered however large the report is.
    steps = await asyncio.to_thread(plan, report, pull.head, patches, posted)
    # Neither list names a commit, so their lines are the head's only if that has not moved.
    if (steps.new or steps.reworded or steps.resolved) and (
        await read_pull(client, number)
    ).head == pull.head:
        await _carry_out(steps, client, number, pull.head)


async def _carry_out(steps: Plan, client: Client, number: int, head: str) -> None:
    if steps.resolved:
        # Before the edit, which records that this is done. Without the permission, the edit is all.
        with suppress(Refused):
            await resolve_threads(client, number, {each.node_id for each, _ in steps.resolved})
    for each, text in (*steps.resolved, *steps.reworded):
        with unless_gone():
            await client.patch(f"pulls/comments/{each.id}", {"body": text})
    if steps.new:
        review = {"commit_id": head, "event": "COMMENT", "body": review_text(len(steps.new))}
        await client.post(f"pulls/{number}/reviews", {**review, "comments": list(map(_draft, steps.new))})


def _draft(offer: Offer) -> dict[str, object]:
    start = {"start_line": offer.lines[0], "start_side": "RIGHT"} if len(offer.lines) > 1 else {}
    return {"path": offer.path, "body": offer.body, "line": offer.lines[-1], "side": "RIGHT", **start}


async def _ours(client: Client, number: int) -> list[Posted]:
    comments = map(_Comment.model_validate, await client.pages(f"pulls/{number}/comments?per_page=100"))
    marked = [(each, identity) for each in comments if (identity := Identity.read(each.body))]
    # Anyone can paste a marker, and a review comment names its author but not its App.
    login = await client.app.login() if marked else None
    ours: dict[object, Posted] = {}
    for each, identity in marked:
        # A call that timed out can take effect after the next try has looked.
        twins = (each.original_commit_id, each.path, each.original_line, identity.kind, identity.source)
        if each.author == login and ours.setdefault(twins, each.posted(identity)).id != each.id:
            with unless_gone():
                await client.delete(f"pulls/comments/{each.id}")
    return list(ours.values())
