import time
from unittest.mock import AsyncMock

import pytest

from bot.github.redelivery import catch_up, redeliver
from tests.standin.webhooks import Delivery


@pytest.mark.parametrize("second_page_fails", [False, True])
async def test_missed_are_those_that_never_arrived_and_would_start_work(
    github, client, monkeypatch, second_page_fails
):
    def log(*statuses, event="pull_request", action="opened"):
        delivery, webhooks = Delivery(event, {"action": action}), github.webhooks
        for status in statuses:
            webhooks.log(delivery.body, webhooks.headers(delivery), status)
        return len(webhooks.attempts) - len(statuses) + 1

    log(0)
    github.webhooks.attempts[0].at -= 3600
    unanswered = log(0, 503)
    for _ in range(120):
        log(202)
    for settled in [(0, 202), (202, 502), (400,), (413,)]:
        log(*settled)
    log(0, event="check_run", action="completed")
    wrong_secret = log(401, event="issue_comment", action="created")

    asked, looked_at = [], time.time() - 1
    monkeypatch.setattr(
        client.app, "post", AsyncMock(side_effect=lambda path: asked.append(int(path.split("/")[-2])))
    )
    github.spoil("list_deliveries", skip=1, times=second_page_fails)

    mark = await catch_up(client.app, 60, looked_at)

    assert asked == ([wrong_secret] if second_page_fails else [unanswered, wrong_secret])
    # The next round must read that page.
    assert (mark == looked_at) == second_page_fails


async def test_delivery_that_is_too_old_does_not_stop_the_rest(github, client):
    github.spoil("redeliver", status=422)

    await redeliver(client.app, 1)

    assert github.calls == ["redeliver"]
