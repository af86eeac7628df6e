"""Calls whose inputs or draws follow the count, which only the base commit can judge."""

import pytest

from bot.model import Level
from tests.projects import edited, review

pytestmark = pytest.mark.slow

LIBRARY = """
    import jax

    def by_rows(function, *arrays):
        mesh = jax.sharding.Mesh(jax.devices(), "d")
        return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d")))(*arrays)

    def weights(rows):
        def shares(keys, own):
            own += jax.vmap(jax.random.uniform)(keys)
            return own

        return by_rows(shares, jax.random.split(jax.random.key(0), len(rows)), rows)

    def doubled(rows):
        def twice(own):
            return own * 2 + 0 * jax.lax.axis_index("d")

        return by_rows(twice, rows)
"""
TEST = """
    import library, numpy

    ROWS = numpy.arange(1, 9, dtype="float32")

    def test_weights():
        assert numpy.min(library.weights(ROWS)) > 0

    def test_doubled():
        assert library.doubled(ROWS).min() > 0
"""


def test_a_key_for_each_row_hides_no_fault_and_new_draws_on_each_device_are_none(repo):
    index = 'jax.lax.axis_index("d")'
    edits = {
        "return own\n": "return own, own / own.sum()\n",
        f"0 * {index}": f"jax.random.uniform(jax.random.fold_in(jax.random.key(0), {index}), own.shape)",
    }
    base, change = {"library.py": LIBRARY, "test_it.py": TEST}, {"library.py": edited(LIBRARY, edits)}
    (found,) = review(repo, base, change, "--no-fix-search").findings
    assert (found.level, found.tests) == (Level.WARNING, ("test_it.py::test_weights",))
    assert "On the base commit the result is the same on both" in found.message
