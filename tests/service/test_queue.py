from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bot.github.events import Cause, Delivery, PullEvent, Repository
from bot.service.job import ReviewPlan, Stage, Transition
from bot.service.worker import QUICK_STAGES

HEAD = "a" * 40
PLAN = ReviewPlan(head=HEAD, base_branch="main")


def add(queue, name, pull=1, owner=1):
    repository = Repository(id=owner, name="a/b", installation=owner)
    event = PullEvent(cause=Cause.PUSHED, repository=repository, head=HEAD)
    queue.add((name, Delivery(event=event, pulls={pull})))


def claim(queue, stages=QUICK_STAGES):
    return queue.claim(stages, lease=30)


def later(queue, seconds):
    return replace(queue, clock=lambda: queue.clock() + seconds)


def test_a_hundred_deliveries_in_a_second_are_a_flood_until_it_has_passed(queue):
    queue = replace(queue, clock=lambda: 0)
    for number in range(100):
        assert not queue.is_flooded
        add(queue, str(number))
    assert queue.is_flooded
    assert not later(queue, 1).is_flooded


def test_job_of_a_dead_worker_is_taken_over_and_that_worker_can_change_nothing(queue):
    add(queue, "one")
    dead = claim(queue)
    assert claim(queue) is None

    successor = claim(later(queue, 31))
    queue.advance(Transition(job=dead.at(Stage.DONE)))
    queue.release(dead)

    assert (successor.id, successor.strikes) == (dead.id, 1)
    assert not queue.renew(dead, 30)
    assert queue.renew(successor, 30)


def test_renewed_lease_keeps_the_job(queue):
    add(queue, "one")
    later(queue, 20).renew(claim(queue), 30)

    assert claim(later(queue, 31)) is None


def test_job_that_is_retried_later_waits_and_remembers_why(queue):
    add(queue, "one")
    queue.release(claim(queue), 60, "it broke", strike=True)

    assert claim(queue) is None
    job = claim(later(queue, 61))
    assert (job.attempts, job.strikes, job.error) == (2, 1, "it broke")


def test_one_worker_at_a_time_calls_github_for_a_pull_request(queue):
    for name, pull in [("one", 1), ("two", 1), ("three", 2)]:
        add(queue, name, pull)

    assert [job and job.key for job in (claim(queue), claim(queue), claim(queue))] == [
        "one/1",
        "three/2",
        None,
    ]


@pytest.mark.parametrize("finishes", [False, True])
def test_superseded_sweep_is_told_to_stop_and_only_then_cancels_its_check(queue, finishes):
    add(queue, "old")
    queue.advance(Transition(job=claim(queue).at(Stage.SWEEP, plan=PLAN)))
    sweeping = claim(queue, [Stage.SWEEP])
    add(queue, "new")
    newer = claim(queue)
    assert queue.current_plan(newer) == PLAN

    queue.advance(Transition(job=newer.at(Stage.DONE), supersede="it was closed"))

    assert not queue.renew(sweeping, 30)
    assert queue.current_plan(newer) is None
    assert claim(queue) is None
    queue.advance(Transition(job=sweeping.at(Stage.PUBLISH))) if finishes else queue.release(sweeping)
    ending = claim(queue)
    assert (ending.key, ending.stage, ending.superseded) == ("old/1", Stage.PUBLISH, "it was closed")


def test_racing_workers_take_each_job_once(queue):
    for number in range(60):
        add(queue, f"delivery-{number}", pull=1 + number % 7)
    taken = []

    def work(_):
        while len(taken) < 60:
            if job := claim(queue):
                taken.append(job.key)
                queue.advance(Transition(job=job.at(Stage.DONE)))

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))

    assert len(set(taken)) == len(taken) == 60


def test_flood_in_one_repository_delays_another_by_one_job_at_every_stage(either_queue):
    for pull in range(1, 11):
        add(either_queue, "flood", pull, owner=2)
    add(either_queue, "quiet", 11, owner=1)
    add(either_queue, "quiet", 12, owner=3)

    for stages, following in [(QUICK_STAGES, Stage.SWEEP), ([Stage.SWEEP], Stage.DONE)]:
        served = []
        while job := claim(either_queue, stages):
            served.append(job.pull)
            either_queue.advance(Transition(job=job.at(following)))
        assert served == [11, 1, 12, *range(2, 11)]


def test_installation_that_is_paused_or_busy_is_passed_over(either_queue):
    for owner in (1, 2, 3):
        add(either_queue, "one", pull=owner, owner=owner)
    either_queue.pause(1, 20)
    either_queue.pause(1, 5)

    assert later(either_queue, 10).claim(QUICK_STAGES, 30, avoid={2}).pull == 3
    assert claim(later(either_queue, 10)).pull == 2
    assert claim(later(either_queue, 10)) is None
    assert claim(later(either_queue, 21)).pull == 1
