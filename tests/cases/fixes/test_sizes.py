import json

import jax
import layers
import numpy as np
import pytest
import shares


def data(*shape):
    """No rule can follow a size through this."""
    return np.ones(json.loads(json.dumps(shape)))


def build(batch=None):
    return data(batch or jax.device_count(), 2)


def test_override():
    build(batch=1)
    layers.place(build(batch=1))  # override


@pytest.fixture
def rows():
    return 6  # fixture


def test_fixture(rows):
    layers.place(data(rows))


def test_fixture_again(rows):
    layers.error(data(rows, 3), data(rows))


@pytest.mark.parametrize("size", [2, 4, 10])  # parameters
def test_parameters(size):
    assert layers.place(data(size)).shape == (size,)


def test_pair():
    x = data(6, 6)  # pair
    y = data(6)
    layers.error(x, y)


def test_in_turn():
    layers.place(data(2))  # in turn
    layers.place(data(10))


def test_expectation():
    x = data(14)  # expectation
    assert layers.place(x).sum() == 14


def shared():
    return data(18)  # shared


def test_shared():
    layers.place(shared())


def test_shared_has_its_length():
    assert len(shared()) == 18


def test_suppressed():
    x = data(22)  # ranksweep: ignore[indivisible] runs on one host only
    layers.place(x)


def test_even():
    assert shares.even([1, 2, 3, 4], 0, 2) == [1, 2]


def test_ragged():
    assert shares.ragged(list(range(7)), 0, 2)


def test_total():
    assert layers.total(np.arange(10.0)) > 0


def test_mean():
    assert layers.mean(np.arange(10.0)) > 0


def test_column_means():
    assert layers.column_means(np.arange(16.0).reshape(8, 2)).all()
