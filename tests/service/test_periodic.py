import asyncio
import time
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bot.github.events import Cause, Delivery, PullEvent
from bot.github.posts import ReviewResult
from bot.github.transport import RateLimited
from bot.service import periodic
from bot.service.database import jobs
from bot.service.job import Stage, Transition, WorkflowRequest, could_not_check
from bot.service.periodic import PeriodicTask, do_if_due
from tests.github.conftest import client  # noqa: F401
from tests.service.conftest import FAST
from tests.standin import wait_until

# ruff: noqa: F811

DAY = 86_400
RESULT = ReviewResult(report=could_not_check("why", "a" * 40))
REQUEST = WorkflowRequest(workflow="", ref="", base="", config="", runs_on=(), timeout=1, runner_wait=1)


def at(queue, seconds):
    return replace(queue, clock=lambda: time.time() + seconds)


def test_delivery_missed_in_downtime_is_fetched_again_once(github, service, hosted, repo):
    service.stop()
    with pytest.raises(OSError):
        hosted.open_pull(repo.commit(), draft=True)
    with service.queue.writing() as db:
        db.exec_driver_sql("UPDATE chores SET due_at = 0")

    service.start(timing=replace(FAST, catch_up=0.5))
    wait_until(lambda: service.jobs, "the redelivery")
    looks = github.calls.count("list_deliveries")
    wait_until(lambda: github.calls.count("list_deliveries") > looks, "another look")

    assert [(each.status, each.redelivery) for each in github.webhooks.attempts] == [(0, False), (202, True)]


async def test_one_worker_does_a_periodic_task_and_only_a_whole_round_moves_its_mark(either_queue):
    marks = []

    async def do(mark):
        marks.append(mark)
        if len(marks) == 2:
            raise RateLimited("wait", 500)
        return mark + 1

    for seconds in (0, 50, 101, 300, 700):
        await asyncio.gather(
            *(do_if_due(PeriodicTask("c", 100, do), at(either_queue, seconds)) for _ in range(3))
        )

    assert marks == [0, 1, 1]


async def test_old_jobs_go_but_for_what_an_open_pull_request_rests_on(
    either_queue, hosted, client, monkeypatch
):
    monkeypatch.setattr(periodic, "PULLS_PER_ROUND", 1)
    still_open, closed = hosted.open_pull(), hosted.open_pull()
    closed.close()

    def job(name, cause=Cause.CHANGED, pull=1, head=still_open.head, days=31, stage=Stage.DONE, **changes):
        queue, event = (
            at(either_queue, -days * DAY),
            PullEvent(cause=cause, repository=client.repository, head=head),
        )
        queue.add((name, Delivery(event=event, pulls={pull})))
        queue.advance(Transition(job=queue.claim([Stage.TRIAGE], 30).at(stage, **changes)))

    job("older result", outcome=RESULT)
    job("older push", Cause.PUSHED, head="b" * 40)
    job("kept result", outcome=RESULT)
    job("cancelled", outcome=RESULT, superseded="why")
    job("kept GPU result", Cause.GPU, head="b" * 40, outcome=RESULT, request=REQUEST)
    job("refusal", Cause.GPU, outcome=RESULT)
    job("kept push", Cause.PUSHED)
    job("kept approval", Cause.APPROVE)
    job("closed", Cause.PUSHED, pull=closed.number, outcome=RESULT)
    job("deleted", pull=99, outcome=RESULT)
    job("kept young", pull=closed.number, days=29)
    job("kept unfinished", pull=closed.number, stage=Stage.SWEEP)

    mark = 0
    while mark := await periodic.delete_old_jobs(either_queue, client.app, 30, mark):
        pass

    with either_queue.engine.connect() as db:
        kept = [key.partition("/")[0] for key in db.scalars(sa.select(jobs.c.key).order_by(jobs.c.id))]
    assert kept == [
        f"kept {name}" for name in ("result", "GPU result", "push", "approval", "young", "unfinished")
    ]
