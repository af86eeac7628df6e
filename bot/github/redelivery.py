"""Finds the webhooks that the service missed, and has them sent again. GitHub never retries by itself."""

import logging
import time
from contextlib import aclosing
from datetime import datetime
from http import HTTPStatus

from bot.github.client import App
from bot.github.transport import ignore_refusal
from bot.github.webhooks import can_start_job
from bot.model import Frozen

# Three hundred calls, of the App's 5,000 an hour.
MAX_LISTED = 30_000
# Our answers to a delivery that would fail again.
_FINAL = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
# GitHub's answers when a delivery is too old to send again.
_EXPIRED = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)
# github.com redelivers nothing older.
_REDELIVERY_SECONDS = 3 * 86_400
# Look back this much further, for attempts that were under way last time and for clock skew.
_OVERLAP_SECONDS = 600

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


async def missed_deliveries(app: App, since: float) -> list[int]:
    """The ids to redeliver, oldest first. GitHub's status filter is not used, as it omits timeouts."""
    earliest: dict[str, int] = {}
    settled, listed = set(), 0
    async with aclosing(app.listing("/app/hook/deliveries?per_page=100")) as newest_first:
        async for item in newest_first:
            attempt, listed = DeliveryAttempt.model_validate(item), listed + 1
            if attempt.delivered_at.timestamp() < since or listed > MAX_LISTED:
                break
            if not can_start_job(attempt.event, attempt.action):
                continue
            if attempt.arrived or attempt.status_code in _FINAL:
                settled.add(attempt.guid)
            earliest.pop(attempt.guid, None)
            earliest[attempt.guid] = attempt.id
    return [number for guid, number in reversed(earliest.items()) if guid not in settled]


async def redeliver(app: App, attempt: int) -> None:
    with ignore_refusal(*_EXPIRED):
        await app.post(f"/app/hook/deliveries/{attempt}/attempts")


async def catch_up(app: App, looked_at: float) -> float:
    """Redelivers what was missed since `looked_at`, and returns the time. The next round retries failures."""
    now = time.time()
    missed = await missed_deliveries(app, max(looked_at - _OVERLAP_SECONDS, now - _REDELIVERY_SECONDS))
    if missed:
        log.info("asking GitHub again for %d missed deliveries", len(missed))
    for attempt in missed:
        await redeliver(app, attempt)
    return now
