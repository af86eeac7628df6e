from dataclasses import replace

import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.diagnose.base import screen_by_base
from bot.diagnose.grouping import without_repeats
from bot.diagnose.judges.printed import PrintedOtherwise
from bot.model import Location, Status
from bot.probe.protocol import Printed
from bot.probe.script.printing import labelled_numbers
from bot.run.collector import OUT_OF_TIME
from bot.run.requests import Budget, carry_out
from bot.run.results import Grid, Run, RunResult, not_run
from bot.run.topology import Topology
from bot.run.training import Training
from tests.diagnose.test_grouping import SCRIPT
from tests.diagnose.test_one_device import sgd

ONE, FOUR, HOSTS = Topology(1), Topology(4), Topology(4, 2)
PLACE = Location("train.py", 9)


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        (
            "accuracy 0.91 loss=1.5e-03, seen: 397.",
            [("accuracy", 0.91, 0.01), ("loss", 15e-4, 1e-4), ("seen", 397, 0)],
        ),
        ("{'eval/f1': tensor(-0.5)}", [("eval/f1", -0.5, 0.1)]),
        ("INFO 2027-01-02 12:00:01 step 3 rank 0 lr 0.1 world_size=4, took 1.2s", []),
        ("torch 2.13.0 loss nan", []),
        (f"huge {'9' * 400}", []),
    ],
)
def test_numbers_are_read_with_their_labels(line, numbers):
    assert [*labelled_numbers(line)] == [pytest.approx(each) for each in numbers]


def printing(text, **more):
    printed = tuple(Printed(*each, PLACE) for each in labelled_numbers(text))
    return RunResult(status=Status.PASSED, printed=printed, **more)


def grid_of(row):
    return Grid({on: Run({SCRIPT.test: each}, {}, {SCRIPT.test: PLACE}) for on, each in row.items()})


def detected(row):
    return [*PrintedOtherwise.detect(grid_of(row), {SCRIPT.id: SCRIPT}, row)]


@pytest.mark.parametrize(
    ("one", "four", "labels"),
    [
        ("loss 0.500 loss 0.400 top 0.9", "loss 0.500 loss 0.410 top 0.9", ["loss"]),
        ("seen 397", "seen 400", ["seen"]),
        ("loss 0.41", "loss 0.42", []),
        ("loss 1.000000", "loss 1.000300", []),
        ("running on 1 device", "running on 4 devices", []),
        ("loss 0.500", "loss 0.500 loss 0.900", []),
    ],
    ids=["a later number", "a count", "the last digit", "rounding", "the topology", "it got further"],
)
def test_a_number_that_follows_the_count_is_detected(one, four, labels):
    assert [each.name for each in detected({ONE: printing(one), FOUR: printing(four)})] == labels


def test_hosts_are_compared_with_as_many_devices_on_one():
    (found,) = detected({ONE: printing("f 1.000"), FOUR: printing("f 2.000"), HOSTS: printing("f 1.000")})[1:]
    assert (found.baseline, found.failing) == (FOUR, (HOSTS,))


@pytest.mark.parametrize(("gradient", "is_found"), [(1, True), (3, False)])
def test_training_that_begins_otherwise_explains_what_is_printed(gradient, is_found):
    one = printing("f 1.000", training=Training(sgd(1, 1), 1))
    four = printing("f 2.000", training=Training(sgd(gradient, 1), 4))
    assert bool(detected({ONE: one, FOUR: four})) is is_found


@pytest.mark.parametrize(
    ("one", "four", "is_sound"),
    [
        ("f 1.000", "f 1.000", True),
        ("f 1.000", "f 2.000", False),
        ("f 5.000", "f 5.000", True),
        ("", "", False),
    ],
    ids=["equal", "it differed before", "the change alters it everywhere", "it is new"],
)
def test_the_base_must_print_alike_on_both(one, four, is_sound):
    (found,) = detected({ONE: printing("f 1.000"), FOUR: printing("f 2.000")})
    assert found.is_absent_from(grid_of({ONE: printing(one), FOUR: printing(four)})) is is_sound


@pytest.mark.parametrize(
    ("beside", "label", "steps", "is_sound"),
    [
        ("val_mse 0.500", "val_huber", 3, True),
        ("accuracy 0.500", "confidence", 0, True),
        ("val_mse 0.500", "loss", 3, False),
        ("dropout 0.1", "val_huber", 3, False),
        ("val_rows 64", "val_huber", 3, False),
    ],
    ids=["evaluation", "no training", "a rank's own loss", "a setting", "a whole number"],
)
def test_a_new_number_counts_beside_a_result_that_agrees(beside, label, steps, is_sound):
    def trained(text, count):
        return printing(text, steps=steps, training=Training(sgd(1, 1), count) if steps else None)

    (found,) = detected(
        {ONE: trained(f"{beside} {label} 1.000", 1), FOUR: trained(f"{beside} {label} 2.000", 4)}
    )
    assert found.is_absent_from(grid_of({ONE: printing(beside), FOUR: printing(beside)})) is is_sound


@pytest.mark.parametrize(
    ("base", "is_sound"), [("top 0.5 f 1.000", True), ("top 0.5 f 5.000", False), ("top 0.5", False)]
)
def test_after_other_random_draws_the_base_must_print_one_devices_very_number(base, is_sound):
    four = printing("top 0.5 f 2.000")
    four = replace(four, printed=[replace(each, random="fewer draws") for each in four.printed])
    (found,) = detected({ONE: printing("top 0.5 f 1.000"), FOUR: four})
    assert found.is_absent_from(grid_of({ONE: printing(base), FOUR: printing(base)})) is is_sound


def test_draws_that_differ_on_the_base_too_are_no_excuse():
    def with_other_draws(text):
        return replace(own := printing(text), printed=[replace(each, random="other") for each in own.printed])

    (found,) = detected({ONE: printing("top 0.5 f 1.000"), FOUR: with_other_draws("top 0.5 f 2.000")})
    assert found.is_absent_from(grid_of({ONE: printing("top 0.5"), FOUR: with_other_draws("top 0.5")}))


def test_a_script_is_reported_for_one_of_its_numbers():
    found = detected({ONE: printing("f 1.000 g 1.000"), FOUR: printing("f 2.000 g 2.000")})
    assert [each.name for each in without_repeats([replace(each, introduced=True) for each in found])] == [
        "f"
    ]


@pytest.mark.parametrize(
    ("base", "is_sound"), [(("f 5.000", "f 5.000"), True), (("f 5.000", "f 6.000"), False)]
)
def test_the_same_ranks_on_hosts_need_only_a_base_that_prints_alike_on_both(base, is_sound):
    (found,) = detected({FOUR: printing("f 1.000"), HOSTS: printing("f 2.000", ranks=(4,))})
    assert (
        found.is_absent_from(grid_of(dict(zip((FOUR, HOSTS), map(printing, base), strict=True)))) is is_sound
    )


@pytest.mark.parametrize(("on_base", "gaps"), [(not_run(OUT_OF_TIME), [True]), (printing("f 2.000"), [])])
def test_a_base_that_had_no_time_leaves_a_gap(repo, on_base, gaps):
    commit = repo.commit({"train.py": ""})
    found = detected({ONE: printing("f 1.000"), FOUR: printing("f 2.000")})
    plan = screen_by_base(found, BaseCodebase(Codebase(repo.root), commit, ()))
    kept, doubts = carry_out(
        plan, lambda *_: grid_of({ONE: printing("f 1.000"), FOUR: on_base}), Budget("", 1)
    )
    assert (kept, [each.gap for each in doubts]) == ([], gaps)
