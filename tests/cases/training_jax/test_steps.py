import pytest
import steps
from jax.lax import pmean, psum

REDUCTIONS = {"mean": pmean, "sum": psum, "none": lambda gradient, axis: gradient}


@pytest.mark.parametrize(
    "name",
    [
        "dropped-mean",
        "dropped-sum",
        "noisy-mean",
        "noisy-sum",
        "summed-mean",
        "masked-mean",
        "squared-none",
        "in_time-mean",
    ],
)
def test_pmap(name):
    loss, reduction = name.split("-")
    steps.with_pmap(getattr(steps, loss), REDUCTIONS[reduction])


@pytest.mark.parametrize("name", REDUCTIONS)
def test_shard_map(name):
    steps.with_shard_map(REDUCTIONS[name])


def test_stacked_for_shard_map():
    steps.with_shard_map(pmean, stacked=True)


def test_own_state():
    steps.with_own_state()


@pytest.mark.parametrize("name", ["sum", "none"])
def test_gradients(name):
    steps.gradients_only(REDUCTIONS[name])


@pytest.mark.parametrize("name", ["mean", "sum"])
def test_scaled_rate(name):
    steps.with_scaled_rate(REDUCTIONS[name])


def test_shared_out_draws():
    steps.with_shared_out_draws()


@pytest.mark.parametrize("name", ["mean", "none"])
def test_learners(name):
    steps.with_learners_on_each_device(REDUCTIONS[name])


@pytest.mark.parametrize("name", ["mean", "sum"])
def test_shared_state(name):
    steps.with_shared_state(REDUCTIONS[name])


def test_row_keys():
    steps.with_a_key_for_each_row()
