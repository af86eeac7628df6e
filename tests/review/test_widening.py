"""JAX tests that keep a mesh axis small, run with all devices on it."""

import pytest

from bot.model import Level, Verdict
from tests.conftest import Repo
from tests.projects import review

SOUND = """
    import dataclasses
    import jax, jax.numpy as jnp, numpy as np
    from jax.sharding import Mesh, PartitionSpec as P


    def over(mesh, function, axis="model"):
        return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P(axis), out_specs=P()))


    def mean(mesh, x):
        return over(mesh, lambda own: jax.lax.pmean(own.mean(), "model"))(x)


    def total(mesh, x):
        return over(mesh, lambda own: jax.lax.psum(own.sum(), "model"))(x)


    def create_mesh(size):
        return jax.make_mesh((size,), ("model",), axis_types=(jax.sharding.AxisType.Auto,))


    @dataclasses.dataclass
    class Layer:
        size: int

        def mean(self, x):
            mesh = Mesh(jax.devices()[: self.size], ("model",))
            return over(mesh, lambda own: jax.lax.psum(own.mean(), "model") / self.size)(x)
"""
REGRESSED = SOUND.replace("pmean(own.mean()", "psum(own.mean()").replace("psum(own.sum()", "pmax(own.sum()")
TESTS = """
    import jax, numpy as np
    from jax.sharding import Mesh
    import library

    X = np.arange(8.0)

    def test_mean():
        assert library.mean(Mesh(jax.devices()[:1], "model"), X) == X.mean()

    def test_shape_of_total():
        mesh = Mesh(np.reshape(jax.devices(), (-1, 1)), ("data", "model"))
        assert library.total(mesh, X).shape == ()

    def test_layer():
        assert library.Layer(1).mean(X) == X.mean()
"""
NEW = """
    def largest(mesh, x):
        return over(mesh, lambda own: jax.lax.psum(own.max(), "model"))(x)


    def smallest(mesh, x):
        return over(mesh, lambda own: jax.lax.pmin(own.min(), "model"))(x)


    def of_three(mesh, x):
        return over(mesh, lambda own: jax.lax.psum(own.prod(), "model"))(x)


    def told(mesh, x, num_shards):
        return over(mesh, lambda own: jax.lax.psum(own.mean(), "model") / num_shards)(x)


    def mapped(x):
        return jax.pmap(lambda own: jax.lax.psum(own, "batch"), "batch")(x)


    class Scaled(Layer):
        def mean(self, x):
            mesh = Mesh(jax.devices()[: self.size], ("model",))
            return over(mesh, lambda own: jax.lax.psum(own.mean() / self.size, "model"))(x)
"""
NEW_TESTS = """
    import jax, numpy as np
    import library

    X = np.arange(8.0)
    MESH = library.create_mesh(1)

    def test_largest():
        assert library.largest(MESH, X) == X.max()

    def test_smallest():
        assert library.smallest(MESH, X) == X.min() and MESH.size == 1

    def test_three():
        assert library.of_three(MESH, X[1:4]) == 6

    def test_told():
        assert library.told(MESH, X, num_shards=1) == X.mean()

    def test_mapped():
        assert library.mapped(X[None]).sum() == X.sum()

    def test_scaled():
        assert library.Scaled(1).mean(X) == X.mean()
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("widened") / "repo")
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": SOUND, "test_old.py": TESTS}
    changed = REGRESSED.replace(") / self.size)", ") * (1 / self.size))") + NEW
    return review(repo, base, {"library.py": changed, "test_new.py": NEW_TESTS}, "--no-fix-search")


def test_a_regression_is_an_error_and_a_failure_of_new_code_a_warning(report):
    assert {each.tests: (each.level, each.failing_topologies) for each in report.findings} == {
        ("test_old.py::test_mean",): (Level.ERROR, ("4 devices, model=4",)),
        ("test_old.py::test_shape_of_total",): (Level.ERROR, ("4 devices, model=4",)),
        ("test_new.py::test_largest",): (Level.WARNING, ("4 devices, model=4",)),
    }
    assert all("The test's mesh has model=1" in each.message for each in report.findings)


def test_a_test_that_is_for_its_own_mesh_is_listed(report):
    said = {each.what: each.why.partition(" at ")[0] for each in report.unchecked if not each.gap}
    assert said == {
        "test_old.py::test_layer": "it holds only for model=1: AssertionError",
        "test_new.py::test_smallest": "it holds only for model=1: AssertionError",
        "test_new.py::test_three": "it holds only for model=1: ValueError",
        "test_new.py::test_told": "it holds only for model=1: AssertionError",
        "test_new.py::test_scaled": "it holds only for model=1: AssertionError",
    }


def test_code_that_ran_only_on_an_axis_of_one_is_a_gap(report):
    gaps = {each.name: each.gap for each in report.coverage if each.gap}
    assert gaps.keys() == {"Layer.mean", "smallest", "of_three", "told", "mapped", "Scaled.mean"}
    assert "ran only with model=1, as in test_new.py::test_three" in gaps["of_three"]


@pytest.mark.slow
def test_sound_code_passes_on_the_widened_mesh(repo):
    tests = TESTS.partition("    def test_layer")[0]
    changed = SOUND.replace("own.mean(), ", "jnp.mean(own), ", 1)
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": SOUND, "test_old.py": tests}
    report = review(repo, base, {"library.py": changed})
    assert (report.verdict, [each.devices for each in report.coverage]) == (Verdict.PASSED, [4])


@pytest.mark.slow
def test_an_axis_of_two_is_widened_where_the_base_holds(repo):
    library = (
        SOUND
        + """
    def neighbours(mesh, x):
        size = mesh.shape["model"]
        left = lambda own: jax.lax.ppermute(own, "model", [(n, (n - 1) % size) for n in range(size)])
        right = lambda own: jax.lax.ppermute(own, "model", [(n, (n + 1) % size) for n in range(size)])
        spec = P("model")
        return jax.shard_map(lambda own: left(right(own)), mesh=mesh, in_specs=spec, out_specs=spec)(x)
    """
    )
    test = """
        import jax, library, numpy as np

        def test_it():
            assert (library.neighbours(library.create_mesh(2), np.arange(8.0)) == np.arange(8.0)).all()
    """
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": library, "test_it.py": test}
    (found,) = review(repo, base, {"library.py": library.replace("n - 1", "n + 1")}).findings
    assert (found.level, found.failing_topologies) == (Level.ERROR, ("4 devices, model=4",))
    assert "The test's mesh has model=2" in found.message


CONFIGURED = """
    import dataclasses
    import jax, jax.numpy as jnp
    from jax.sharding import Mesh, PartitionSpec as P


    @dataclasses.dataclass
    class Layer:
        model_parallelism: int = 1

        def __call__(self, x, is_centred=False):
            def kernel(own):
                return own

            mesh = Mesh(jax.devices()[: self.model_parallelism], ("model",))
            return jax.jit(jax.shard_map(kernel, mesh=mesh, in_specs=P("model"), out_specs=P("model")))(x)
"""


@pytest.mark.parametrize(
    ("mean", "levels"),
    [
        ("own.mean()", [Level.WARNING]),
        pytest.param(
            'jax.lax.psum(own.mean(), "model") / self.model_parallelism', [], marks=pytest.mark.slow
        ),
    ],
    ids=["wrong on any wider mesh", "reads the config's size"],
)
def test_a_new_option_is_judged_on_a_configs_mesh_if_it_cannot_depend_on_the_old_size(repo, mean, levels):
    tests = """
        import numpy as np
        from library import Layer

        def test_plain():
            np.testing.assert_allclose(Layer()(np.arange(8.0)), np.arange(8.0))
    """
    new_test = """
        def test_centred():
            np.testing.assert_allclose(Layer()(np.arange(8.0), True), np.arange(8.0) - 3.5)
    """
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": CONFIGURED, "test_it.py": tests}
    changed = CONFIGURED.replace("return own", f"return own - {mean} * is_centred")
    report = review(repo, base, {"library.py": changed, "test_it.py": tests + new_test}, "--no-fix-search")
    assert [each.level for each in report.findings] == levels


@pytest.mark.slow
def test_an_edited_test_on_a_configs_mesh_is_judged_if_its_old_text_held_on_the_wider_one(repo):
    test = """
        import numpy as np
        from library import Layer

        def test_it():
            np.testing.assert_allclose(Layer()(np.arange(8.0)), np.arange(8.0))
    """
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": CONFIGURED, "test_it.py": test}
    change = {
        "library.py": CONFIGURED.replace("return own", "return own - own.mean()"),
        "test_it.py": test.replace("np.arange(8.0))\n", "np.arange(8.0) - 3.5)\n"),
    }
    assert [each.level for each in review(repo, base, change, "--no-fix-search").findings] == [Level.WARNING]
