"""Real JAX, on the project in tests/cases/loud."""

import shlex

import pytest

from bot.model import Basis, Kind, Level, Status, Verdict
from tests.projects import COUNT


@pytest.fixture(scope="module")
def report(reviewed):
    return reviewed("loud")


def about(items, name):
    return [item for item in items if any(test.endswith(f"::{name}") for test in item.tests)]


def finding(report, name):
    (found,) = about(report.findings, name)
    return found


def test_findings_are_reproduced_errors_of_the_change(report):
    assert report.verdict is Verdict.FAILED
    assert len(report.findings) == 9
    assert {(f.evidence, f.level, f.introduced) for f in report.findings} == {
        (Basis.REPRODUCED, Level.ERROR, True)
    }


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("test_place_wide", "jax.device_put", 'axis 0 has size 6; mesh axis "data" splits it 4 ways'),
        ("test_shard_map", "jax.shard_map", 'axis 1 has size 10; mesh axis "data" splits it 4 ways'),
        ("test_sizes", "x.reshape", "axis 0 has size 2; the reshape to (4, -1, 5) splits it 4 ways"),
        ("test_split", "jnp.split", "axis 0 has size 6 and is split 4 ways"),
        ("test_own_guard", "assert x.shape", "`x.shape[0]` is 2 and is split 4 ways"),
    ],
)
def test_indivisibility_names_the_size_the_axis_and_the_divisor(report, name, source, words):
    found = finding(report, name)
    assert (found.kind, found.path) == (Kind.INDIVISIBLE, "layers.py")
    assert (found.passing_counts, found.failing_counts) == ((1, 2), (4,))
    assert source in found.source
    assert words in found.message


def test_tests_with_one_cause_are_one_finding(report):
    assert len(finding(report, "test_place_wide").tests) == 2
    ring = finding(report, "test_ring")
    assert (ring.kind, len(ring.tests), ring.passing_counts) == (Kind.FAILS_AT_SCALE, 3, (2,))


def test_a_rule_moves_the_finding_to_where_the_size_was_chosen(report):
    found = finding(report, "test_override")
    assert found.source.strip() == "build(batch=1)"
    assert "jax.device_put" in found.traceback


def test_the_command_names_the_test_and_two_counts(report):
    assert shlex.split(finding(report, "test_split").command) == [
        *("ranksweep", "check", "layers_test.py::test_split", "--counts", "1,4")
    ]


def test_a_parameter_that_exists_only_on_more_devices_is_compared_with_its_siblings(report):
    found = finding(report, "test_each_device[2]")
    assert found.failing_counts == (4,)
    assert "layers_test.py::test_each_device --counts" in found.command


def test_a_comment_suppresses_one_test_and_not_the_line_that_it_fails_on(report):
    assert not about(report.findings, "test_suppressed")
    assert about(report.suppressed, "test_suppressed")


@pytest.mark.parametrize(
    "name", ["test_batch_of_eight", "test_wants_four_devices", "test_writes_beside_itself"]
)
def test_sound_tests_are_not_mentioned(report, name):
    assert not about(report.findings, name)
    assert not [item for item in report.unchecked if name in item.what]


def test_the_probe_count_is_run_and_a_refusal_there_is_no_finding(report):
    (test,) = [test for test in report.tests if test.id.endswith("test_batch_of_eight")]
    assert test.outcomes == {1: Status.PASSED, 2: Status.PASSED, 3: Status.FAILED, 4: Status.PASSED}


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("test_broken_everywhere", "it passes at no count: AssertionError"),
        ("test_gpu_collective", "needs a GPU"),
        ("test_skipped", "skipped: needs a TPU"),
        ("test_deselected", "deselects it"),
        ("test_missing_dependency", "No module named 'no_such_collectives' (on 2 and 4 devices)"),
    ],
)
def test_what_proves_nothing_is_unchecked_with_its_reason(report, name, why):
    (item,) = [item for item in report.unchecked if item.what == f"layers_test.py::{name}"]
    assert why in item.why
    assert not about(report.findings, name)


def test_cases_that_fail_on_one_line_from_different_counts_are_one_finding(repo):
    test = """
        import pytest
        from devices import count

        @pytest.mark.parametrize("most", [1, 2])
        def test_it(most):
            assert count() <= most
    """
    repo.write({"devices.py": COUNT, "test_it.py": test})
    (found,) = repo.report("--counts", "1,2,4").findings
    assert (len(found.tests), found.failing_counts) == (2, (2, 4))


@pytest.mark.slow
@pytest.mark.new_jax
def test_a_pinned_count_binds_the_line_that_asks_for_the_cpu_s_devices(repo):
    test = """
        import jax
        jax.config.update("jax_num_cpu_devices", 2)

        def test_host():
            first, second = jax.devices("cpu")

        def test_default():
            first, second = jax.devices()
    """
    repo.write({"test_it.py": test})
    findings = repo.report("--counts", "2,4").findings
    assert {each.line: each.level for each in findings} == {5: Level.NOTE, 8: Level.ERROR}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "level"), [("--xla_force_host_platform_device_count=2", Level.NOTE), ("", Level.ERROR)]
)
def test_a_count_that_is_pinned_as_the_tests_begin_binds_that_line_too(repo, flags, level):
    test = f"""
        import jax, os

        def setUpModule():
            os.environ["XLA_FLAGS"] = "{flags}" or os.environ["XLA_FLAGS"]

        def devices_of(backend):
            return jax.devices(backend)

        def test_host():
            first, second = devices_of(backend="cpu")
    """
    repo.write({"test_it.py": test})
    assert [each.level for each in repo.report("--counts", "2,4").findings] == [level]


def test_a_kernel_that_finds_no_driver_needs_a_gpu_and_messages_name_no_scratch_folder(repo):
    test = """
        import pytest
        from devices import count

        @pytest.mark.parametrize("said", ["libcuda.so cannot found!", "0 active drivers ([])."], ids=len)
        def test_kernel(said):
            if count() > 1:
                raise RuntimeError(said)

        def test_broken():
            open(__file__ + ".absent")
    """
    repo.write({"devices.py": COUNT, "test_it.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.findings, [each.needs_gpu for each in report.unchecked]) == ((), [True, True, False])
    assert report.unchecked[2].why.endswith(": 'test_it.py.absent' at test_it.py:10")
