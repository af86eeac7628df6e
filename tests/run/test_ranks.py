"""From what ranks say of themselves to a test's result. Real ranks are in tests/review."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from bot.model import Kind, Location, Status
from bot.probe.protocol import Activity, Collective, Raised, RankState
from bot.render.failures import describe, rank_states
from bot.run import deadlock
from bot.run.failure import Failure, FailureKind
from bot.run.ranks import RankTracker
from bot.run.results import RunResult

FAILED = RunResult(
    status=Status.FAILED, failure=Failure(FailureKind.RAISED, "ProcessRaisedException", "process 0")
)


def rank(
    number, activity, op=None, place="a.py:20", size=4, world="w", times_out=False, raised=None, sizes=()
):
    frames = (Location(place.split(":")[0], int(place.split(":")[1])),)
    collective = op and Collective(op, frames, sizes, "float32", times_out=times_out)
    error = raised and Raised(raised, "", frames)
    return RankState(100 + (number or 0), number, size, world, True, Activity(activity), collective, error)


def heard(*states):
    ranks = RankTracker(count=4, as_ranks=False)
    for state in states:
        ranks.take(state)
    return ranks


def alive(pid):
    return True


def test_ranks_that_agree_are_folded():
    waiting = [rank(number, "waiting", "all_reduce", size=8) for number in (1, 2, 3, 5, 7)]
    raised = rank(0, "raised", place="a.py:12", raised="KeyError")
    assert rank_states([*waiting, raised, rank(4, "left", "barrier", "a.py:9")]) == (
        "rank 0 raised at a.py:12; ranks 1-3, 5 and 7 wait in all_reduce at a.py:20; "
        "rank 4 left after barrier at a.py:9"
    )


@pytest.mark.parametrize(("other", "stuck"), [("running", []), ("left", [100]), ("raised", [100])])
def test_a_rank_is_stuck_only_if_no_other_can_come(other, stuck):
    assert heard(rank(0, "waiting", "barrier", size=2), rank(1, other, size=2)).stuck(alive) == stuck


def test_a_rank_that_died_cannot_come():
    ranks = heard(rank(0, "waiting", "barrier", size=2), rank(1, "running", size=2))
    assert ranks.stuck(lambda pid: pid == 100) == [100]


def test_a_wait_with_a_short_timeout_is_left_to_end():
    assert not heard(rank(0, "waiting", "barrier", size=2, times_out=True), rank(1, "left", size=2)).stuck(
        alive
    )


def test_ranks_that_are_slow_to_meet_are_not_stuck_unless_one_has_failed():
    joining = [rank(number, "waiting", "init_process_group", size=2, world="") for number in (0, 1)]
    assert not heard(joining[0]).stuck(alive)
    assert not heard(*joining).stuck(alive)
    failed = replace(rank(None, "raised", size=0, world="", raised="KeyError"), pid=7)
    assert heard(joining[0], failed).stuck(alive) == [100]


@pytest.mark.parametrize(
    ("numbers", "is_stopped"), [((0, 1, 0, 1), True), ((0, 1, 2, 3), False), ((0, 0), False)]
)
def test_a_world_cannot_form_if_all_its_processes_have_come_and_two_take_one_rank(numbers, is_stopped):
    joining = (rank(number, "waiting", "init_process_group", world="") for number in numbers)
    ranks = heard(*(replace(each, pid=pid) for pid, each in enumerate(joining, 1)))
    assert ranks.cannot_form(alive) is is_stopped
    assert not ranks.cannot_form(lambda pid: pid > 1)


def test_a_child_that_is_no_rank_may_fail_as_it_likes():
    ranks = heard(rank(None, "raised", size=0, world="", raised="KeyError"))
    assert not ranks.are_gone(lambda pid: False)
    assert ranks.judge(FAILED) == FAILED


def test_an_error_before_any_group_is_made_takes_the_place_of_the_launchers():
    ranks = heard(rank(None, "raised", size=0, world="", raised="KeyError"))
    quoting = replace(FAILED.failure, message="process 0 ended with\nTraceback\nKeyError")
    failure = ranks.judge(replace(FAILED, failure=quoting)).failure
    assert (failure.type, failure.frames) == ("KeyError", (Location("a.py", 20),))


def test_a_failure_that_the_test_expects_is_none():
    ranks = heard(rank(0, "raised", size=2, raised="KeyError"), rank(1, "stranded", "barrier", size=2))
    assert ranks.judge(RunResult(status=Status.PASSED)).status is Status.PASSED


def test_a_rank_left_waiting_is_a_hang_even_if_the_test_ignores_its_exit():
    ranks = heard(rank(0, "stranded", "all_reduce", size=2), rank(1, "left", size=2))
    assert ranks.judge(RunResult(status=Status.PASSED)).failure.kind is FailureKind.DEADLOCK


def test_an_assertion_of_the_test_holds_up_nobody():
    failed = rank(0, "raised", place="test_a.py:5", size=2, raised="AssertionError")
    failure = heard(failed, rank(1, "waiting", "all_reduce", size=2)).judge(FAILED).failure
    assert (failure.type, failure.ranks) == ("AssertionError", ())


@pytest.mark.parametrize(
    "states",
    [
        [rank(0, "waiting", "send", size=2), rank(1, "waiting", "send", size=2)],
        [rank(0, "cut-off", "barrier", size=2), rank(1, "left", size=2)],
    ],
    ids=["both send first", "gloo gave up"],
)
def test_what_only_gloo_does_needs_a_gpu(states):
    assert heard(*states).judge(FAILED).failure.needs_gpu


@pytest.mark.parametrize(
    ("op", "sizes", "kind"),
    [
        ("all_gather", (4, 4, 2, 2), Kind.INDIVISIBLE),
        ("all_gather", (2, 2, 4, 4), Kind.HANG),
        ("all_reduce", (4, 4, 2, 2), Kind.HANG),
    ],
)
def test_a_deadlock_is_indivisible_only_with_the_sizes_of_a_cut(op, sizes, kind):
    failure = (
        heard(*(rank(n, "waiting", op, sizes=(size,)) for n, size in enumerate(sizes))).judge(FAILED).failure
    )
    assert failure.finding_kind is kind
    assert describe(failure).endswith(f"ranks 2-3 wait in {op} of {sizes[-1]} float32 at a.py:20")


@pytest.mark.parametrize(
    "limit",
    [
        Failure(FailureKind.TIMEOUT, message="it did not end within 60 s"),
        Failure(FailureKind.RAISED, "RuntimeError", "Process 0 terminated or timed out after 300 seconds"),
    ],
    ids=["ours", "the harness's"],
)
@pytest.mark.parametrize(("work", "kind"), [("pass", "TIMEOUT"), ("time.sleep(60)", "DEADLOCK")])
def test_ranks_that_wait_for_one_that_computes_are_only_slow(monkeypatch, limit, work, kind):
    monkeypatch.setattr(deadlock, "WORK_SECONDS", 0.3)
    program = f"import time\nprint(flush=True)\nwhile True: {work}"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        ranks = heard(
            rank(0, "waiting", "barrier", size=2), replace(rank(1, "running", size=2), pid=other.pid)
        )
        detector = deadlock.DeadlockDetector(ranks)
        for pause in (0, 0.31):
            time.sleep(pause)
            assert not detector.is_deadlocked(os.getpid())
        other.kill()
    assert ranks.judge(replace(FAILED, failure=limit)).failure.kind.name == kind
