"""Signed deliveries, which a test can hold back to reorder, repeat or lose them."""

import hmac
import json
import secrets
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.standin.auth import MANIFEST

_SENT_TO_EVERY_APP = ("installation", "installation_repositories")


@dataclass(frozen=True)
class Delivery:
    event: str
    payload: dict
    id: str = field(default_factory=lambda: str(uuid.uuid4()))

    @property
    def body(self):
        return json.dumps(self.payload).encode()


class Webhooks:
    def __init__(self, inspect):
        self.secret = secrets.token_hex(20)
        self.url = None
        self.sent = []
        self._inspect, self._held = inspect, None

    def send(self, event, payload):
        self._inspect(event, payload)
        if event not in (*MANIFEST["default_events"], *_SENT_TO_EVERY_APP):
            return
        delivery = Delivery(event, payload)
        self.sent.append(delivery)
        if self._held is not None:
            self._held.append(delivery)
        elif self.url:
            self.deliver(delivery)

    @contextmanager
    def held(self):
        """Collects deliveries in the list that it yields, and sends none of them."""
        self._held = []
        try:
            yield self._held
        finally:
            self._held = None

    def deliver(self, delivery):
        status = self.post(delivery.body, self.headers(delivery))
        assert status == 202, f"the service answered {status} to a {delivery.event} event"

    def headers(self, delivery, body=None):
        signature = hmac.new(self.secret.encode(), delivery.body if body is None else body, "sha256")
        return {
            "Content-Type": "application/json",
            "X-GitHub-Event": delivery.event,
            "X-GitHub-Delivery": delivery.id,
            "X-Hub-Signature-256": f"sha256={signature.hexdigest()}",
        }

    def post(self, body, headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(urllib.request.Request(self.url, body, headers), timeout=10) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code
