"""Arrays that the base commit shards and the change does not."""

from bot.model import Level
from tests.projects import review

LIBRARY = """
    import jax

    def on(spec):
        return jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "fsdp"), spec)

    def moments(weights):
        return jax.device_put({"mu": weights, "nu": weights}, on(jax.P("fsdp")))

    def logits(weights):
        return jax.device_put(weights, on(jax.P("fsdp")))

    def with_biases(weights):
        biases = jax.device_put([weights[0], weights[1]], on(jax.P("fsdp")))
        return jax.device_put(weights, on(jax.P("fsdp", None))), biases
"""
TEST = """
    import library, numpy

    def test_it():
        weights = numpy.ones((32, 4), "float32")
        assert library.logits(weights).sum() == library.with_biases(weights)[0].sum()
        assert library.moments(weights)["mu"].sum() == 128
"""


def test_state_that_is_no_longer_sharded_is_a_warning_but_one_array_or_a_small_part_is_not(repo):
    change = {"library.py": LIBRARY.replace('jax.P("fsdp")', "jax.P()")}
    (found,) = review(repo, {"library.py": LIBRARY, "test_it.py": TEST}, change).findings
    assert (found.level, found.line) == (Level.WARNING, 7)
    assert "takes 4 times the memory on each device: 2 of its arrays, such as `mu`" in found.message
