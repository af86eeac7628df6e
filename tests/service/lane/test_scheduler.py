from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bot.github.events import Cause, Delivery, PullEvent, Repository
from bot.policy.gpu import Pool
from bot.service.database import jobs, open_database
from bot.service.job import Stage, Transition, WorkflowRequest
from bot.service.lane.scheduler import schedule
from bot.service.queue import Queue
from tests.service.conftest import FAST, Service
from tests.service.lane.site import POOL, Site, finish, wait_for_title
from tests.standin import StandIn
from tests.standin.actions import Actions


def enqueue(queue, number, pool, repository=1):
    request = WorkflowRequest(
        workflow="", ref="", base="", config="", runs_on=(), timeout=1, runner_wait=1, pool=pool
    )
    event = PullEvent(
        cause=Cause.GPU, repository=Repository(id=repository, name="a/b", installation=1), head="a" * 40
    )
    queue.add(("d", Delivery(event=event, pulls={number})))
    queue.advance(Transition(job=queue.claim([Stage.TRIAGE], 30).at(Stage.QUEUE, request=request), wait=999))


def test_move_of_the_queue_wakes_only_the_jobs_whose_check_would_change(queue):
    def woken():
        # The first round fills the slot, and the second gives out the positions.
        schedule(queue)
        schedule(queue)
        found = list(iter(lambda: queue.claim([Stage.QUEUE], 30), None))
        for job in found:
            queue.advance(Transition(job=job.at(Stage.QUEUE if job.slot is None else Stage.DONE), wait=999))
        return [job.position for job in found if job.slot is None]

    for number in range(1, 17):
        enqueue(queue, number, Pool(**POOL))

    assert woken() == list(range(1, 16))
    assert woken() == [1, 2, 3, 6, 12]


def test_racing_workers_never_overfill_a_pool(either_queue):
    queue = either_queue
    for number in range(1, 25):
        enqueue(queue, number, Pool(**POOL, jobs=3), repository=1 + number % 2)
    served, most = [], []

    def work(_):
        while len(served) < 24:
            schedule(queue)
            if not (job := queue.claim([Stage.QUEUE], 30)):
                continue
            if job.slot is None:
                queue.advance(Transition(job=job, wait=999))
                continue
            with queue.engine.connect() as db:
                most.append(db.scalar(sa.select(sa.func.count(jobs.c.slot))))
            served.append(job.pull)
            queue.advance(Transition(job=job.at(Stage.DONE)))

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))

    assert sorted(served) == list(range(1, 25))
    assert max(most) <= 3


@pytest.mark.parametrize(
    ("total", "last_position"), [(9, "4 to 6"), pytest.param(50, "25 to 48", marks=pytest.mark.slow)]
)
def test_many_pull_requests_on_a_pool_of_two(tmp_path, repo, postgres, total, last_position):
    """Two workers on PostgreSQL. Validating so much traffic would be slow; the other tests do that."""
    engine = open_database(postgres())
    with StandIn(tmp_path / "github") as github:
        services = [Service(github, Queue(engine), None) for _ in range(2)]
        try:
            for service in services:
                service.start(timing=replace(FAST, poll=0.1))
            drain(github, repo, total, last_position)
        finally:
            for service in services:
                service.stop()
            engine.dispose()


def drain(github, repo, total, last_position):
    busy, quiet, actions = Site(github, repo), Site(github, repo, "acme/quiet"), github.part(Actions)
    for site in (busy, quiet):
        site.configure(gpu={"pools": [{**POOL, "jobs": 2}]})
    flood, late = [busy.open() for _ in range(total - 2)], [quiet.open() for _ in range(2)]
    for pull in flood:
        pull.label()
    wait_for_title(flood[-1], f"Position {last_position} in the queue")
    for pull in late:
        pull.label()
    wait_for_title(late[0], "Position 1 in the queue")
    wait_for_title(late[1], "Position 2 in the queue")

    for ended in range(total):
        actions.wait_for_run(min(ended + 2, total))
        assert len(actions.runs) <= ended + 2
        finish(actions.runs[ended])

    checks = [pull.wait_for_check(gpu=True) for pull in flood + late]
    assert [check.conclusion for check in checks] == ["success"] * total
    order = [run.inputs["head"] for run in actions.runs]
    assert sorted(order) == sorted(pull.head for pull in flood + late)
    assert {pull.head for pull in late} <= set(order[:6])
    assert order[-1] in {pull.head for pull in flood[-3:]}
    # Were every move shown on every check, fifty would take over 1,100 edits.
    assert sum(check.edits for check in checks) < total * 10
    assert all(len(pull.gpu_checks) == 1 for pull in flood + late)
