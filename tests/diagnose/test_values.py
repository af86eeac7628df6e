"""Records results as the probe does, on one device and on four, and compares them."""

from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bot.diagnose.judges.differences import compared_functions
from bot.diagnose.judges.joint_values import joint_verdicts
from bot.diagnose.judges.values import compare
from bot.model import Location, Status
from bot.probe.project import Project
from bot.probe.protocol import RankCall, RankOutput
from bot.probe.record.call import OpenCall
from bot.probe.record.contents import Contents
from bot.probe.record.functions import Function
from bot.probe.record.summary import summarise
from bot.run.joint_calls import joined
from bot.run.results import RunResult
from bot.run.topology import Topology

PROJECT = Project("/nowhere")
ROWS = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")
OTHER = ROWS / 3
IS_SEEN = np.random.default_rng(1).random((64, 64)) < 0.5
MASKED = np.where(IS_SEEN, OTHER, -np.inf)


class Adam:
    pass


def step(rows):
    return rows.mean()


def recorded(result, count, *given):
    call = OpenCall(Function(step, PROJECT), None)
    call.take_inputs(Contents(PROJECT, {}, count).add((ROWS, *given)), count)
    call.take_outputs(Contents(PROJECT, {}, count).add(result), count)
    return call.as_sent(None, "", ())


def said(one, four, *given):
    found = compare(recorded(one, 1, *given), recorded(four, 4, *given), (1, 4))
    return found and found[0].text


def with_nan(array):
    return np.where(np.arange(array.size).reshape(array.shape) == 7, np.nan, array)


@pytest.mark.parametrize(
    ("one", "four", "words"),
    [
        (MASKED, 4 * MASKED, "4 times as large"),
        (MASKED, with_nan(MASKED), "NaN or infinite"),
        (MASKED[0], np.where(IS_SEEN[0], MASKED[0], np.nan), "NaN or infinite"),
        (OTHER, with_nan(OTHER), "NaN or infinite"),
    ],
)
def test_infinities_in_a_result_hide_no_difference(one, four, words):
    assert words in said(one, four)
    assert said(four, four) == []


@pytest.mark.parametrize("fill", [-1e9, np.finfo("float32").min])
def test_a_mask_among_the_inputs_does_not_widen_the_tolerance(fill):
    assert "instead of 1" in said(1.0, 1.1, np.where(IS_SEEN, 0, fill))


def test_under_adam_a_nan_is_no_noise():
    assert said([OTHER, OTHER, 1.0], [OTHER, OTHER, 1.1], Adam()) == []
    assert "NaN" in said([OTHER, OTHER * 1.1, OTHER, OTHER, 1.0], [OTHER] * 4 + [np.nan], Adam())


@pytest.mark.parametrize("kind", [float, np.float32])
def test_the_order_of_a_result_s_keys_is_no_difference(kind):
    one = {"loss": kind(2), "accuracy": kind(0.5)}
    assert said(one, {"accuracy": kind(0.5), "loss": kind(2)}) == []
    assert "`loss` that is 3 instead of 2" in said(one, {"accuracy": kind(0.5), "loss": kind(3)})


def test_all_parts_of_a_long_result_are_compared():
    weights = [OTHER[0] + n for n in range(100)]
    assert "instead of 1" in said((weights, 1.0), (weights, 2.0))
    assert "4 times as large" in said([weights] * 3, [weights, [4 * each for each in weights], weights])
    assert said(weights, weights[:90]) is None


def test_what_a_deque_holds_is_an_input():
    assert compare(recorded(1.0, 1, deque([1.0])), recorded(2.0, 4, deque([2.0])), (1, 4)) is None


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_object_with_many_settings_may_get_arrays_later(is_nested):
    known, config = {}, SimpleNamespace(**{f"key{n}": n for n in range(60)})
    trainer = SimpleNamespace(config=config, state=SimpleNamespace()) if is_nested else config
    assert not Contents(PROJECT, known).add(trainer).data
    (trainer.state if is_nested else trainer).weights = ROWS
    assert Contents(PROJECT, known).add(trainer).data


def test_a_difference_that_is_not_reported_judges_nothing():
    def row(result):
        calls = {1: recorded(1.0, 1), 4: recorded(result, 4)}
        return {Topology(n): RunResult(status=Status.PASSED, calls=(call,)) for n, call in calls.items()}

    assert compared_functions(row(1.0), only_equal=True)
    assert not compared_functions(row(2.0), only_equal=True)
    assert compared_functions(row(2.0))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_result_of_which_each_rank_has_its_own_is_not_compared(is_shared):
    place, value = Location("a.py", 1), summarise(ROWS, None)
    call = RankCall(1, "f", place, 1, (), None, False, "", (), "", (0, 0), False, (), 0, 0, False, ())

    def world(size):
        outputs = (RankOutput(0 if is_shared else rank, False, value, value) for rank in range(size))
        return [joined([replace(call, given=str(n), outputs=(each,)) for n, each in enumerate(outputs)], 0)]

    verdicts = joint_verdicts(world(1), world(4), Topology(1), Topology(4))
    assert any(differing is not None for _, differing in verdicts) is is_shared


def test_a_whole_number_that_is_named_for_one_device_may_change():
    assert not said({"bytes_per_device": np.int64(768)}, {"bytes_per_device": np.int64(576)})
    assert said({"loss_per_device": np.float32(768)}, {"loss_per_device": np.float32(576)})
    assert said((ROWS, np.int64(768)), (ROWS, np.int64(576))) == "has an item 1 that is 576 instead of 768"


ROUNDED = np.nextafter(OTHER, np.float32(1))


@pytest.mark.parametrize(
    ("given", "result", "differences"),
    [
        (ROUNDED, OTHER, 0),
        (ROUNDED, OTHER * 1.01, 1),
        (ROUNDED, OTHER * 4, 1),
        (ROUNDED, OTHER * 1.0005, None),
        (ROUNDED, with_nan(OTHER), None),
        (OTHER * 1.001, OTHER * 1.01, None),
        (OTHER[::-1], OTHER * 1.01, None),
        (OTHER + (np.arange(OTHER.size) == 99).reshape(OTHER.shape).astype("float32"), OTHER * 1.01, None),
    ],
    ids=["agrees", "differs", "multiple", "small", "NaN", "scaled input", "reordered input", "one element"],
)
def test_inputs_that_differ_only_by_rounding_show_a_clear_difference(given, result, differences):
    found = compare(recorded(OTHER, 1, OTHER), recorded(result, 4, given), (1, 4))
    assert (found if found is None else len(found)) == differences


@pytest.mark.parametrize(
    ("one", "four"),
    [
        ((OTHER, ROWS[::-1]), (ROWS[::-1], OTHER)),
        ((np.where(IS_SEEN, OTHER, -1e9),), (np.where(IS_SEEN, ROWS, -1e9),)),
        ((np.arange(3) + 10**7,), (np.arange(3) + 10**7 + 1,)),
    ],
    ids=["swapped", "under a mask", "whole numbers"],
)
def test_other_inputs_are_not_taken_for_rounding(one, four):
    assert compare(recorded(1.0, 1, *one), recorded(2.0, 4, *four), (1, 4)) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OTHER, (2 * OTHER, ROWS)),
        ({"mean": OTHER}, {"count": ROWS, "mean": 2 * OTHER}),
        ({"mean": OTHER}, ({"mean": 2 * OTHER}, ROWS)),
    ],
    ids=["now a tuple", "another key", "now in a tuple"],
)
def test_two_commits_are_compared_in_the_results_that_both_have_but_two_counts_are_not(old, new):
    assert "differs by" in compare(recorded(old, 4), recorded(new, 4), (4, 4))[0].text
    assert compare(recorded(old, 1), recorded(new, 4), (1, 4)) is None
