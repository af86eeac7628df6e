"""Puts the findings that a running review has confirmed on its check."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from bot.github.checks import CheckProgress, show_progress
from bot.github.client import Client
from bot.github.transport import GitHubUnavailable, Refused
from bot.model import Finding
from bot.render.early import MAX_FINDINGS, MAX_LINE_BYTES, from_json, so_far

log = logging.getLogger(__name__)


@asynccontextmanager
async def showing_findings(client: Client, check: int) -> AsyncIterator[Callable[[bytes], None]]:
    """Gives the function that reads the review's stderr."""
    findings: list[Finding] = []
    rest, has_news, is_over = b"", asyncio.Event(), False

    def read(chunk: bytes) -> None:
        nonlocal rest
        *lines, rest = (rest[:MAX_LINE_BYTES] + chunk).split(b"\n")
        for found in filter(None, map(from_json, lines)):
            if len(findings) < MAX_FINDINGS:
                findings.append(found)
                has_news.set()

    async def post() -> None:
        while await has_news.wait() and not is_over:
            has_news.clear()
            title, summary = so_far(findings)
            try:
                # With no status, a call that GitHub takes late cannot reopen the finished check.
                await show_progress(client, check, CheckProgress(running=False, title=title, summary=summary))
            except (Refused, GitHubUnavailable) as error:
                log.warning("an early finding was not shown: %s", error)

    posting = asyncio.create_task(post())
    try:
        yield read
        # A call that is under way must end before the result is posted.
        is_over = True
        has_news.set()
        await posting
    finally:
        posting.cancel()
