"""Real JAX, on the project in tests/cases/values."""

import pytest

from bot.model import Basis, Kind, Level, Status, Verdict
from tests.projects import review


@pytest.fixture(scope="module")
def report(reviewed):
    return reviewed("values")


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("summed_twice", Kind.MISMATCH, "on 4 devices is 4 times as large"),
        ("half_precision_step", Kind.MISMATCH, "4 times as large"),
        ("pmap_step", Kind.MISMATCH, "4 times as large"),
        ("flax_step", Kind.MISMATCH, "`0.opt_state.0.mu.params.bias` that is 4 times as large"),
        ("mean_of_means", Kind.MISMATCH, "instead of 0.550511"),
        ("predict", Kind.MISMATCH, "the same values in another order"),
        ("masked_loss", Kind.MISMATCH, "instead of"),
        ("padded_mean", Kind.MISMATCH, "instead of"),
        ("accuracy", Kind.DROPPED_TOKENS, "is 0.604167 instead of 0.6"),
        ("noise_from_one_key", Kind.MISMATCH, "the same random key"),
        ("many_draws_from_one_key", Kind.MISMATCH, "the same random key"),
        ("dropout_from_copied_keys", Kind.MISMATCH, "the same random key"),
    ],
)
def test_a_result_that_changes_with_the_count_is_a_warning(report, name, kind, words):
    (found,) = [finding for finding in report.findings if f"test_faulty.py::test_{name}" in finding.tests]
    assert (found.kind, found.evidence, found.level) == (kind, Basis.REPRODUCED, Level.WARNING)
    assert (found.path, found.failing_counts, found.passing_counts) == ("faulty.py", (4,), (1,))
    assert name in found.message
    assert words in found.message


def test_a_truncated_batch_is_placed_on_its_division(report):
    (found,) = [finding for finding in report.findings if finding.kind is Kind.DROPPED_TOKENS]
    assert found.source.strip() == "each = len(labels) // devices"


def test_a_finding_in_a_decorated_function_is_on_its_def(report):
    (found,) = [finding for finding in report.findings if "`pmap_step`" in finding.message]
    assert found.source.startswith("def pmap_step")


def test_sound_code_gets_no_finding(report):
    assert {finding.path for finding in report.findings} == {"faulty.py"}
    assert not [test for finding in report.findings for test in finding.tests if "test_sound" in test]


def test_recording_changes_no_outcome_and_warnings_do_not_fail_the_check(report):
    assert {status for test in report.tests for status in test.outcomes.values()} == {Status.PASSED}
    assert report.verdict is Verdict.PASSED


def test_what_was_not_compared_is_listed(report):
    reasons = {item.what.rpartition("::")[2]: item.why for item in report.unchecked}
    assert reasons.keys() == {
        "test_notices_a_wrapper",
        "test_too_large",
        "test_timing",
        "test_chaos_amplifies_rounding",
    }
    assert "when its inputs move by one rounding step" in reasons["test_chaos_amplifies_rounding"]
    assert "so it ran without" in reasons["test_notices_a_wrapper"]
    assert "more than 1048576 elements" in reasons["test_too_large"]
    assert "other values on each run" in reasons["test_timing"]


def test_calls_past_the_bound_on_objects_are_listed_and_their_callers_not_compared(repo):
    hooks = "".join(f"    def hook_{n}(self): return None\n" for n in range(8))
    trainer = f"""import os, numpy
class Trainer:
    def __init__(self):
        self.weights, self.log = numpy.ones(3), [[{{"step": "a"}} for _ in range(100)] for _ in range(40)]
{hooks}    def load(self): return numpy.ones(int(os.environ["XLA_FLAGS"][-1]))
    def fit(self):
        for n in range(8):
            getattr(self, f"hook_{{n}}")()
        return self.weights * self.load().sum()
"""
    repo.write(
        {"trainer.py": trainer, "test_it.py": "import trainer\ndef test_it(): trainer.Trainer().fit()"}
    )
    report = repo.report("--counts", "1,2")
    assert not report.findings
    assert [(each.what, "past 50000 objects" in each.why) for each in report.unchecked] == [
        ("values in test_it.py::test_it", True)
    ]


@pytest.mark.slow
def test_an_object_that_a_metaclass_makes_may_hold_the_count(repo):
    library = """
        import jax

        class Frozen(type):
            def __call__(cls, *args):
                return super().__call__(*args)

        class Sampler(metaclass=Frozen):
            def __init__(self, start):
                self.start, self.n_chains = start, jax.numpy.asarray(16 * jax.device_count())
    """
    test = "import numpy, sampler\n\ndef test_it():\n    assert sampler.Sampler(numpy.arange(3.0)).n_chains"
    assert review(repo, {}, {"sampler.py": library, "test_it.py": test}).findings == ()


@pytest.mark.slow
def test_a_key_for_each_row_is_shared_unless_the_rows_have_one_key_on_purpose(repo):
    library = """
        import jax

        def walk(key, row):
            steps = jax.random.split(key, 3)
            return jax.lax.scan(lambda at, own: (at + jax.random.normal(own, at.shape), None), row, steps)[0]

        def walks(x, make_keys):
            local = lambda rows: jax.vmap(walk)(make_keys(len(rows)), rows)
            return jax.pmap(local)(x.reshape(jax.device_count(), -1, 2))
    """
    tests = """
        import jax, pytest, walks

        pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="entries are not counted")
        key, x = jax.random.key(0), jax.numpy.zeros((24, 2))

        def test_own_keys():
            assert walks.walks(x, lambda rows: jax.random.split(key, rows)).any()

        def test_common_noise():
            assert walks.walks(x, lambda rows: jax.numpy.stack([key] * rows)).any()
    """
    report = review(repo, {}, {"walks.py": library, "test_it.py": tests})
    if report.tests[0].outcomes[1] is Status.SKIPPED:
        pytest.skip("needs JAX 0.10")
    (found,) = report.findings
    assert found.tests == ("test_it.py::test_own_keys",)
    assert "the same random key, so every shard gets the same 12 numbers" in found.message


PADDED = """
    import jax
    import numpy as np

    def score(values{option}):
        rows = 8 * jax.device_count()
        {mask}
        padded = np.pad(values, (0, rows - len(values)))
        return float((padded * mask).sum() / {total})
"""
SCORED = "import numpy, scores\n\ndef test_it():\n    assert scores.score(numpy.arange(5.0)) > 0\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mask", "level"),
    [
        ("mask = np.ones(rows); mask[len(values) :] = 0", Level.ERROR),
        # This may as well be data that grows, so only the base can tell.
        ("mask = np.arange(rows) < len(values)", Level.WARNING),
    ],
)
def test_a_mean_over_padding_is_found_although_the_mask_grows_and_an_option_is_new(repo, mask, level):
    old = PADDED.format(option="", mask=mask, total="mask.sum()")
    new = PADDED.format(option=", callback=None", mask=mask, total="(len(values) * jax.device_count())")
    (found,) = review(repo, {"scores.py": old, "test_it.py": SCORED}, {"scores.py": new}).findings
    assert (found.kind, found.level, found.path) == (Kind.MISMATCH, level, "scores.py")


def test_a_function_kept_before_recording_can_be_sent_to_a_pool_sized_by_torch(repo):
    test = """
        import multiprocessing
        import torch
        from library import double

        def test_it(work=double):
            with multiprocessing.get_context("fork").Pool(torch.cuda.device_count()) as pool:
                assert pool.apply(work, [2]) == 4
    """
    repo.write({"library.py": "def double(x):\n    return 2 * x\n", "test_it.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.verdict, report.unchecked) == ("passed", ())


def test_weights_that_are_laid_out_for_the_count_must_give_the_result_that_the_base_gives(repo):
    library = """
        import jax, numpy as np

        def load(heads):
            return np.repeat(heads, 4)

        def attend(queries, heads):
            return queries * np.repeat(heads, len(queries) // len(heads))
    """
    test = """
        import library, numpy as np

        def test_it():
            assert library.attend(np.arange(8.0), library.load(np.array([2.0, 3.0]))).shape == (8,)
    """
    change = {
        "library.py": library.replace("repeat(heads, 4)", "tile(heads, max(1, jax.device_count() // 2))")
    }
    (found,) = review(repo, {"library.py": library, "test_it.py": test}, change, "--no-fix-search").findings
    assert (found.level, found.failing_counts) == (Level.WARNING, (4,))
    assert "the result of `attend` on 4 devices" in found.message


@pytest.mark.slow
def test_results_from_sums_over_devices_are_compared_but_not_their_rounding(repo):
    library = """
        import jax, jax.numpy as jnp, numpy

        ROWS = numpy.random.RandomState(0).normal(size=(96, 8)).astype("float32")
        BY_ROW = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))

        @jax.jit
        def moments(rows):
            zero = (rows - rows.mean(0)).sum(0)
            return {"all": jnp.concatenate([rows.T @ rows, zero[None] / 9]), "zero": zero}

        def summed():
            return moments(jax.device_put(ROWS, BY_ROW))

        def signs(x):
            return jnp.sign(x)

        def by_shard(x):
            spread = jax.shard_map(mesh=BY_ROW.mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
            return spread(lambda x: x / jnp.linalg.norm(x))(x[:8])
    """
    test = """
        import library, pytest

        @pytest.mark.parametrize("name", ["signs", "by_shard"])
        def test_it(name):
            assert abs(getattr(library, name)(library.summed()["all"])).max() <= 1
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": test})
    assert [each.tests for each in report.findings] == [("test_it.py::test_it[by_shard]",)]


@pytest.mark.slow
def test_a_long_queue_of_collectives_does_not_take_all_of_xlas_threads(repo):
    test = """
        import jax, numpy

        def test_it():
            by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
            rows, centre = jax.device_put(numpy.ones(8), by_row), jax.jit(lambda rows: rows - rows.mean())
            for _ in range(2000):
                rows = centre(rows)
            assert not rows.any()
    """
    report = review(repo, {}, {"test_it.py": test})
    assert (report.findings, report.tests[0].outcomes[4]) == ((), Status.PASSED)
