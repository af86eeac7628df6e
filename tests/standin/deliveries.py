"""The App's log of deliveries, and sending one again."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException

from tests.standin import shapes
from tests.standin.api import Listing, Refusal, operation
from tests.standin.webhooks import Webhooks

WINDOW = 3 * 86_400


@dataclass
class Attempt:
    body: bytes
    headers: dict
    # 0 if nothing answered.
    status: int
    at: float
    redelivery: bool

    @cached_property
    def action(self):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return json.loads(self.body)["action"]
        return None


class LoggedWebhooks(Webhooks):
    def __init__(self, inspect):
        super().__init__(inspect)
        self.attempts = []

    def post(self, body, headers, redelivery=False):
        status = 0
        try:
            status = super().post(body, headers)
            return status
        finally:
            self.log(body, headers, status, redelivery)

    def log(self, body, headers, status, redelivery=False):
        self.attempts.append(Attempt(body, headers, status, time.time(), redelivery))

    def miss(self, delivery):
        """As when the service is down."""
        self.log(delivery.body, self.headers(delivery), 0)


def _shape(number, attempt):
    status = attempt.status
    return {
        "id": number,
        "guid": attempt.headers.get("X-GitHub-Delivery", ""),
        "event": attempt.headers.get("X-GitHub-Event", ""),
        "action": attempt.action,
        "delivered_at": shapes.moment(attempt.at),
        "redelivery": attempt.redelivery,
        "duration": 0.01,
        "status": {0: "failed to connect", 202: "OK"}.get(status, f"Invalid HTTP Response: {status}"),
        "status_code": status,
        **dict.fromkeys(("installation_id", "repository_id")),
    }


@operation("GET", "/app/hook/deliveries")
def list_deliveries(call):
    attempts, size = call.github.webhooks.attempts, min(int(call.query.get("per_page", 30)), 100)
    first = int(call.query.get("cursor", f"v1_{len(attempts)}").removeprefix("v1_"))
    items = [_shape(number, attempts[number - 1]) for number in range(first, max(first - size, 0), -1)]
    return Listing(items, cursor=f"v1_{first - size}" if first > size else None)


@operation("POST", "/app/hook/deliveries/{delivery_id}/attempts", status=202)
def redeliver(call):
    webhooks = call.github.webhooks
    attempt = webhooks.attempts[int(call.path["delivery_id"]) - 1]
    if attempt.at < time.time() - WINDOW:
        raise Refusal(422, "The delivery is too old")

    def send():
        with suppress(OSError, HTTPException):
            webhooks.post(attempt.body, attempt.headers, redelivery=True)

    threading.Thread(target=send, daemon=True).start()
    return {}
