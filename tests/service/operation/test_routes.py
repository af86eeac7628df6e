import asyncio
import os
import time
from dataclasses import replace

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from bot.github.events import Delivery, PullEvent, Repository
from bot.service.database import open_database
from bot.service.operation.heartbeat import heartbeat
from bot.service.operation.totals import add_to_totals
from bot.service.queue import Queue
from bot.service.settings import worker_settings
from tests.service.operation.rows import add_job
from tests.standin.serving import own_folders


async def scrape(client):
    text = await (await client.get("/metrics")).text()
    assert "acme" not in text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(each.name.removeprefix("ranksweep_"), *each.labels.values()): each.value for each in samples}


async def health(client):
    return await (await client.get("/healthz")).json()


async def test_metrics_cover_every_process_on_the_database(either_queue, visit):
    for pull, age in enumerate((600, 5)):
        add_job(either_queue, pull, "gpu", "queue", age)
    add_job(either_queue, stage="done")
    with either_queue.engine.begin() as db:
        for ending, seconds in (("passed", 4), ("passed", 5), ("failed", 70), ("passed", 10**6)):
            add_to_totals(db, "review", "cpu", ending, seconds)
    client = await visit(either_queue)
    await client.post("/webhook", data=b"unsigned")

    seen = await scrape(client)

    assert {key[1:]: n for key, n in seen.items() if key[0] == "queue_jobs" and n} == {("gpu", "queue"): 2}
    assert 600 <= seen["queue_oldest_seconds", "gpu", "queue"] < 900
    assert [seen["reviews_total", "cpu", word] for word in ("passed", "failed", "cancelled")] == [3, 1, 0]
    bounds = ("5.0", "60.0", "120.0", "86400.0", "+Inf")
    assert [seen["review_seconds_bucket", "cpu", bound] for bound in bounds] == [2, 2, 3, 3, 4]
    assert seen["review_seconds_sum", "cpu"] == 10**6 + 79
    assert (seen["deliveries_total", "401"], seen["deliveries_total", "202"]) == (1, 0)


async def test_database_that_is_down_is_unhealthy_and_not_named(tmp_path, visit):
    client = await visit(Queue(sa.create_engine(f"sqlite:///{tmp_path}/gone/jobs.db")))

    answer = await client.get("/healthz")

    assert (answer.status, await answer.json()) == (503, {"database": "down"})
    assert (await scrape(client))["database_up",] == 0


@pytest.mark.parametrize("state", ["unavailable", "off"])
async def test_web_process_knows_of_workers_and_their_sandbox(github, queue, visit, tmp_path, state):
    settings = worker_settings({"PATH": os.environ["PATH"], **github.environment, **own_folders(github)})
    no_bubblewrap = replace(settings.sandbox, search_variables={"PATH": str(tmp_path)})
    client = await visit(queue)
    later = await visit(replace(queue, clock=lambda: time.time() + 3600))

    async with heartbeat(queue, replace(settings, sandbox=no_bubblewrap, sandboxed=state != "off")):
        async with asyncio.timeout(60):
            while not (await health(client))["workers"]:
                await asyncio.sleep(0.02)
        assert await health(client) == {"database": "ok", "workers": 1, "sandbox": state}
        assert (await scrape(client))["workers", state] == 1
        # As for one that was killed.
        assert (await health(later))["workers"] == 0

    assert await health(client) == {"database": "ok", "workers": 0, "sandbox": None}


async def test_full_database_is_unhealthy_until_a_delivery_fits_again(tmp_path, visit):
    engine, limit = open_database(f"sqlite:///{tmp_path}/jobs.db"), {"pages": 10**6}
    sa.event.listen(
        engine, "checkout", lambda db, *_: db.execute(f"PRAGMA max_page_count={limit['pages']}").fetchall()
    )
    queue, repository = Queue(engine), Repository(id=1, name="acme/mixer", installation=1)
    client = await visit(queue)
    assert (await health(client))["database"] == "ok"

    # SQLite then answers as on a full disk. The health check's own small write still fits.
    limit["pages"] = 1
    event = PullEvent(cause="pushed", repository=repository, head="a" * 40, sender="x" * 9000)
    with pytest.raises(sa.exc.OperationalError, match="full"):
        queue.add(("large", Delivery(event=event, pulls={1})))
    answer = await client.get("/healthz")
    assert (answer.status, await answer.json()) == (503, {"database": "unwritable"})
    assert (await scrape(client))["database_up",] == 0

    limit["pages"] = 10**6
    assert (await health(client))["database"] == "ok"
    assert (await scrape(client))["database_up",] == 1


async def test_read_only_database_is_unhealthy_before_any_delivery(either_queue, visit):
    engine = either_queue.engine
    statement = "PRAGMA query_only=ON" if engine.name == "sqlite" else "SET TRANSACTION READ ONLY"
    sa.event.listen(engine, "checkout", lambda db, *_: db.execute(statement))

    assert await health(await visit(either_queue)) == {"database": "unwritable"}
