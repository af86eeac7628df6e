import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bot.service.queue import FLOOD
from bot.service.settings import Timing
from bot.service.stage_runner import StageRunner
from bot.service.worker import QUICK_STAGES, Worker
from tests.service.test_queue import add


@pytest.mark.parametrize(("age", "pauses"), [(0, [2, 2, 2]), (1, [])])
async def test_in_a_flood_the_worker_pauses_before_each_job_and_still_takes_it(
    queue, monkeypatch, age, pauses
):
    queue, stopping, slept, taken = replace(queue, clock=lambda: 0), asyncio.Event(), [], []
    for number in range(FLOOD):
        add(queue, str(number), owner=number + 1)
    claim = type(queue).claim

    def claim_three(*args):
        taken.append(claim(*args))
        if len(taken) == 3:
            stopping.set()
        return taken[-1]

    async def sleep(seconds):
        slept.append(seconds)

    async def run_job(*_):
        pass

    monkeypatch.setattr(type(queue), "claim", claim_three)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(Worker, "_run_job", run_job)
    later = replace(queue, clock=lambda: age)
    worker = Worker(StageRunner(later, None, SimpleNamespace(timing=Timing()), None, stopping))

    await worker._take(QUICK_STAGES, 4)

    assert slept == pauses
    assert [job.key for job in taken] == ["0/1", "1/1", "2/1"]
