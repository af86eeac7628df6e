import pytest

from bot.model import Location
from bot.rules.expectation import expects_count

TEST = """
from model import run
def triangle(k):
    return k * (k - 1) / 2
def mean_here(x):
    return jax.pmap(lambda v: jax.lax.psum(v, "i"), "i")(x) / jax.device_count()
class TestIt(unittest.TestCase):
    @marked  # here
    def test_it(self):
        n = jax.device_count()
        x = np.arange(3 * n).reshape(n, 3)
        out = run(x, n)
        {}
"""
MODEL = "def run(x, n):\n    assert x.sum() != n\n    return x.sum(0) / n"


def expects(sources, assertion):
    code = sources(TEST.format(assertion), model=MODEL)
    ((path, line),) = code.marked()
    return expects_count(code, Location(path=path, line=line))


@pytest.mark.parametrize(
    "assertion",
    [
        "assert out[0] == 2 * n",
        "assert (out == x * jax.device_count()).all()",
        "expected = n * (n - 1) / 2; assert float(out[0]) == pytest.approx(expected)",
        "np.testing.assert_allclose(out, np.full(3, n))",
        "np.testing.assert_array_equal(out, np.arange(n))",
        "np.testing.assert_allclose(actual=out / n, desired=x)",
        "self.assertEqual(out.tolist(), [n] * 3)",
        "self.assertAlmostEqual(out[0], triangle(n))",
        "self.assertTrue(np.allclose(out, len(jax.devices())))",
        "chex.assert_trees_all_close(out, {'w': jnp.ones(3) * n})",
        "torch.testing.assert_close(out, torch.tensor(sum(range(dist.get_world_size()))))",
        "assert abs(out[0] - n) < 1e-6",
        "assert np.linalg.norm(out - n) < 1e-6",
        "assert out[0] / n == 1.0",
    ],
)
def test_values_compared_with_the_count_depend_on_it(sources, assertion):
    assert expects(sources, assertion)


@pytest.mark.parametrize(
    "assertion",
    [
        "assert (out > 0).all()",
        "assert n > 1",
        "assert out.shape == (n, 3)",
        "assert len(out) == 3 * n",
        "assert out.shape[0] * n == len(x)",
        "self.assertEqual(len(out.sharding.device_set), n)",
        "self.assertLen(out, n)",
        "chex.assert_shape(out, (n, 3))",
        "np.testing.assert_allclose(out, x)",
        "np.testing.assert_allclose(out, x.reshape(n, -1).mean(0), atol=1e-6 * n)",
        "np.testing.assert_allclose(out, np.ones((n, 3)))",
        "np.testing.assert_allclose(out, np.full((n, 3), 2.0))",
        "assert out.tolist() == [1.0] * n",
        "np.testing.assert_allclose(mean_here(x), reference)",
        "assert out[0] > 0, f'on {n} devices'",
    ],
)
def test_a_count_that_only_shapes_things_says_nothing(sources, assertion):
    assert not expects(sources, assertion)


def test_a_file_that_does_not_parse_expects_nothing(sources):
    assert not expects_count(sources("def test_it(:"), Location(path="module.py", line=5))
