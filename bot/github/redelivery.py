"""Finds the webhooks that the service missed, and has them sent again. GitHub never retries by itself."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import aclosing
from datetime import datetime
from http import HTTPStatus

from bot.github.client import App
from bot.github.transport import GitHubUnavailable, RateLimited, Refused, ignore_refusal
from bot.github.webhooks import can_start_job
from bot.model import Frozen

# Three hundred calls, of the App's 5,000 an hour.
MAX_LISTED = 30_000
_LOG = "/app/hook/deliveries?per_page=100"
# Our answers to a delivery that would fail again.
_FINAL = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
# GitHub's answers when a delivery is too old to send again.
_EXPIRED = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
# github.com redelivers nothing older.
_REDELIVERY_SECONDS = 3 * 86_400
# Look back this much further, for attempts that were under way last time and for clock skew.
OVERLAP_SECONDS = 600

log = logging.getLogger(__name__)


class DeliveryAttempt(Frozen):
    id: int
    guid: str
    delivered_at: datetime
    status: str
    status_code: int
    event: str
    action: str | None

    @property
    def arrived(self) -> bool:
        return 200 <= self.status_code < 300


async def _attempts_since(app: App, since: float, seconds: float) -> tuple[list[DeliveryAttempt], bool]:
    """GitHub's log, newest first, and whether all of it was read. Its status filter would omit timeouts."""
    attempts: list[DeliveryAttempt] = []
    try:
        async with asyncio.timeout(seconds), aclosing(app.listing(_LOG)) as newest_first:
            async for item in newest_first:
                attempt = DeliveryAttempt.model_validate(item)
                if attempt.delivered_at.timestamp() < since or len(attempts) == MAX_LISTED:
                    break
                attempts.append(attempt)
    except (GitHubUnavailable, Refused, TimeoutError) as error:
        if not attempts or isinstance(error, RateLimited):
            raise
        log.warning("only %d deliveries were listed: %s", len(attempts), str(error) or "the time was up")
        return attempts, False
    return attempts, True


def missed_deliveries(newest_first: Iterable[DeliveryAttempt]) -> list[int]:
    """The ids to redeliver, oldest first."""
    earliest: dict[str, int] = {}
    settled = set()
    for attempt in (each for each in newest_first if can_start_job(each.event, each.action)):
        if attempt.arrived or attempt.status_code in _FINAL:
            settled.add(attempt.guid)
        earliest.pop(attempt.guid, None)
        earliest[attempt.guid] = attempt.id
    return [number for guid, number in reversed(earliest.items()) if guid not in settled]


async def redeliver(app: App, attempt: int) -> None:
    with ignore_refusal(*_EXPIRED):
        await app.post(f"/app/hook/deliveries/{attempt}/attempts")


async def catch_up(app: App, listing_seconds: float, looked_at: float) -> float:
    """Redelivers what was missed since `looked_at`, and returns the time from which to look next.

    A busy App's log has hundreds of pages. If one fails, what the earlier ones show is still redelivered.
    """
    now = time.time()
    since = max(looked_at - OVERLAP_SECONDS, now - _REDELIVERY_SECONDS)
    attempts, is_whole = await _attempts_since(app, since, listing_seconds)
    if missed := missed_deliveries(attempts):
        log.info("asking GitHub again for %d missed deliveries", len(missed))
    for attempt in missed:
        await redeliver(app, attempt)
    return now if is_whole else looked_at
