import jax

MADE = []


def test_leaves_something():
    MADE.append(1)


def test_needs_it():
    assert jax.device_count() and MADE
