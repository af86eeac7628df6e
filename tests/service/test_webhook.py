import asyncio
import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from itertools import islice
from urllib.parse import urlencode, urlsplit

import pytest

from bot.service import connections
from tests.service import unsigned
from tests.standin.webhooks import Delivery


@pytest.fixture
def opened(github, service, hosted):
    service.restart(worker=False)
    with github.webhooks.held() as held:
        hosted.open_pull()
    return held[0]


def post(github, delivery, body=None, **changes):
    headers = github.webhooks.headers(delivery, body) | {k.replace("_", "-"): v for k, v in changes.items()}
    return github.webhooks.post(delivery.body if body is None else body, headers)


def test_redelivery_is_stored_once(github, service, opened):
    assert [post(github, opened), post(github, opened)] == [202, 202]
    assert len(service.jobs) == 1


@pytest.mark.parametrize("signature", ["", "sha256=" + "0" * 64, "sha256=é"])
def test_wrong_signature_is_401_and_stores_nothing(github, service, opened, signature):
    assert post(github, opened, X_Hub_Signature_256=signature) == 401
    assert service.jobs == []


def test_malformed_delivery_is_400_and_stores_nothing(github, service, opened):
    no_installation = {key: value for key, value in opened.payload.items() if key != "installation"}
    bodies = [b"", b"\xff", b"[]", b"[" * 100_000, json.dumps(no_installation).encode()]
    bodies.append(opened.body.replace(opened.payload["pull_request"]["head"]["sha"].encode(), b"--help"))
    bodies.append(json.dumps(opened.payload | {"number": 2**70}).encode())

    statuses = {post(github, opened, body) for body in bodies} | {post(github, replace(opened, id=""))}

    assert statuses == {400}
    assert service.jobs == []


def test_event_of_no_interest_is_acknowledged_and_dropped(github, service, opened):
    assert post(github, Delivery("ping", {"zen": "Hello"})) == 202
    assert service.jobs == []


def test_large_form_encoded_delivery_is_stored(github, service, opened):
    body = urlencode({"payload": json.dumps(opened.payload | {"filler": "x" * 2**21})}).encode()

    assert post(github, opened, body, Content_Type="application/x-www-form-urlencoded") == 202
    assert len(service.jobs) == 1


def test_delivery_larger_than_github_sends_is_413(github, service, opened):
    """At once: the body is never sent."""
    with closing(HTTPConnection(urlsplit(github.webhooks.url).netloc, timeout=60)) as connection:
        connection.request("POST", "/webhook", headers={"Content-Length": str(25 * 2**20 + 1)})

        assert connection.getresponse().status == 413


def test_deliveries_that_come_together_are_each_stored(github, service, opened):
    with ThreadPoolExecutor(8) as senders:
        statuses = senders.map(lambda number: post(github, replace(opened, id=str(number // 2))), range(80))

    assert set(statuses) == {202}
    assert len(service.jobs) == 40


def test_delivery_that_cannot_be_stored_is_not_acknowledged(github, service, opened):
    with service.queue.engine.begin() as db:
        db.exec_driver_sql("DROP TABLE jobs")

    assert post(github, opened) == 503


@pytest.mark.parametrize("pack", [gzip.compress, bytes], ids=["packed", "only said to be"])
def test_packed_body_is_415_even_if_signed(github, service, opened, pack):
    assert post(github, opened, pack(opened.body), Content_Encoding="gzip") == 415
    assert service.jobs == []


def test_body_with_no_signature_is_refused_unread(github, opened):
    with closing(HTTPConnection(urlsplit(github.webhooks.url).netloc, timeout=60)) as connection:
        connection.request("POST", "/webhook", headers={"Content-Length": str(2**20)})

        assert connection.getresponse().status == 401


@pytest.mark.parametrize("kind", [unsigned.slow, unsigned.long_headers])
async def test_senders_that_stall_are_dropped_to_make_room_for_github(
    github, service, opened, monkeypatch, kind
):
    monkeypatch.setattr(connections, "MAX_HELD_BYTES", 4 * 2**20)
    port = urlsplit(github.webhooks.url).port
    stalled = [asyncio.create_task(unsigned.send(port, kind())) for _ in range(12)]
    # Four of them fill the room, so the rest must go long before their time is up.
    for ended in islice(asyncio.as_completed(stalled, timeout=connections.READ_SECONDS - 5), 8):
        await ended
    large = json.dumps(opened.payload | {"filler": "x" * 2**21}).encode()

    assert await asyncio.to_thread(post, github, opened, large) == 202
    assert len(service.jobs) == 1
    for each in stalled:
        each.cancel()


def test_oldest_silent_connection_makes_room_for_github(github, opened, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    address = ("127.0.0.1", urlsplit(github.webhooks.url).port)
    with socket.create_connection(address, timeout=20) as oldest, socket.create_connection(address):
        assert post(github, opened) == 202
        assert oldest.recv(1) == b""
