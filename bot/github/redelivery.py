"""GitHub's log of what it tried to deliver. It never tries again by itself."""

import logging
import time
from contextlib import aclosing
from datetime import datetime
from http import HTTPStatus

from bot.github.client import App
from bot.github.transport import Refused
from bot.github.webhooks import can_start_job
from bot.model import Frozen

# Three hundred calls, of the App's 5,000 an hour.
MAX_LISTED = 30_000
# The service's own answers to a delivery that would be as bad the next time.
_FINAL = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
# GitHub's answers for one that is too old.
_EXPIRED = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
# github.com redelivers nothing older.
_REDELIVERY_SECONDS = 3 * 86_400
# For an attempt that was under way during the last look, and for the difference between two clocks.
_OVERLAP_SECONDS = 600

log = logging.getLogger(__name__)


class _LoggedDelivery(Frozen):
    id: int
    guid: str
    delivered_at: datetime
    status_code: int
    event: str
    action: str | None

    @property
    def is_settled(self) -> bool:
        return 200 <= self.status_code < 300 or self.status_code in _FINAL


async def missed_deliveries(app: App, since: float) -> list[int]:
    """Oldest first. The list is not filtered by status, as GitHub's filter leaves out timeouts."""
    earliest: dict[str, int] = {}
    settled, listed = set(), 0
    async with aclosing(app.listing("/app/hook/deliveries?per_page=100")) as newest_first:
        async for item in newest_first:
            attempt, listed = _LoggedDelivery.model_validate(item), listed + 1
            if attempt.delivered_at.timestamp() < since or listed > MAX_LISTED:
                break
            if not can_start_job(attempt.event, attempt.action):
                continue
            if attempt.is_settled:
                settled.add(attempt.guid)
            earliest.pop(attempt.guid, None)
            earliest[attempt.guid] = attempt.id
    return [number for guid, number in reversed(earliest.items()) if guid not in settled]


async def redeliver(app: App, attempt: int) -> None:
    try:
        await app.post(f"/app/hook/deliveries/{attempt}/attempts")
    except Refused as refusal:
        if refusal.status not in _EXPIRED:
            raise


async def catch_up(app: App, looked_at: float) -> float:
    """A redelivery that fails is logged as a new attempt, so the next look finds it."""
    now = time.time()
    missed = await missed_deliveries(app, max(looked_at - _OVERLAP_SECONDS, now - _REDELIVERY_SECONDS))
    if missed:
        log.info("asking GitHub again for %d missed deliveries", len(missed))
    for attempt in missed:
        await redeliver(app, attempt)
    return now
