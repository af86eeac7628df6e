import pytest

from bot.model import Level, Status, Verdict
from tests.projects import outcomes, places, review

AT_MOST_TWO = """
    import jax

    def test_it():
        assert jax.device_count() <= 2
"""
FLAG = "--xla_force_host_platform_device_count=2"
X64 = "os.environ['JAX_ENABLE_X64'] = '1'"


@pytest.mark.parametrize(
    ("conftest", "level"),
    [
        pytest.param(f"os.environ['XLA_FLAGS'] = '{FLAG}'", Level.ERROR, marks=pytest.mark.slow),
        ("os.environ['JAX_NUM_CPU_DEVICES'] = '2'; import jax; jax.devices()", Level.ERROR),
        pytest.param("os.environ['JAX_PLATFORMS'] = 'cpu'", Level.ERROR, marks=pytest.mark.slow),
        pytest.param(
            f"os.environ.setdefault('XLA_FLAGS', '{FLAG}'); os.environ.setdefault('JAX_PLATFORMS', 'cpu')",
            Level.NOTE,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "import jax\nfor _ in 'ab':\n    jax.config.update('jax_num_cpu_devices', 2)\n"
            "    jax.config.update('jax_platforms', 'cpu')\n    jax.devices()",
            Level.NOTE,
            marks=pytest.mark.new_jax,
        ),
    ],
    ids=["flag", "variable", "platform alone", "flag and platform", "config, repeated, and platform"],
)
def test_the_count_holds_against_a_pin_and_a_pinned_platform_makes_a_note(repo, conftest, level):
    test = """
        import jax

        def test_it():
            assert jax.numpy.ones(1).dtype == "float64"
            assert 2 % jax.device_count() == 0
    """
    repo.write({"conftest.py": f"import os\n{X64}\n{conftest}\n", "test_it.py": test})
    # The caller's own settings are not the project's.
    report = repo.report("--counts", "1,3", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert outcomes(report) == {"test_it": {1: Status.PASSED, 3: Status.FAILED}}
    assert [finding.level for finding in report.findings] == [level]


def test_a_count_that_was_not_reached_is_never_passed(repo):
    conftest = """
        import jax
        from jax._src import xla_bridge
        # Past the probe, which would set the count as the backends start.
        make = jax._src.lib.xla_client.make_cpu_client
        jax._src.lib.xla_client.make_cpu_client = getattr(make, "__wrapped__", make)
        xla_bridge.backends.__wrapped__()
    """
    repo.write({"conftest.py": conftest, "test_it.py": AT_MOST_TWO})
    report = repo.report("--counts", "1,2")
    assert outcomes(report) == {"test_it": {1: Status.PASSED, 2: Status.NOT_RUN}}
    assert report.verdict is Verdict.COULD_NOT_CHECK


def test_a_child_process_gets_the_count(repo):
    test = """
        import subprocess, sys

        def test_it():
            subprocess.run([sys.executable, "-c", "import jax; assert jax.device_count() == 2"], check=True)
    """
    repo.write({"test_it.py": test})
    assert outcomes(repo.report("--counts", "2")) == {"test_it": {2: Status.PASSED}}


def test_a_pmap_with_too_few_devices_is_no_finding_and_hidden_queries_are_seen(repo):
    test = """
        import jax
        import numpy as np
        import pytest
        from jax.extend.backend import clear_backends

        @pytest.mark.parametrize("rows", [4, 9])
        def test_pmap(rows):
            jax.pmap(lambda x: x)(np.ones(rows))

        def test_client():
            client = jax.devices()[0].client
            assert len(getattr(client, "_get_all_devices", client.devices)()) < 4

        def test_clearing():
            clear_backends()
    """
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1,2,4")
    assert [finding.tests for finding in report.findings] == [("test_it.py::test_client",)]
    assert [item.what for item in report.unchecked] == ["test_it.py::test_pmap[9]"]


def test_a_regression_is_an_error_although_the_tests_pin_a_count(repo):
    conftest = f"import os\nos.environ.update(XLA_FLAGS='{FLAG}', JAX_PLATFORMS='cpu')"
    library = "import jax, numpy\n\ndef split():\n    return numpy.split(numpy.ones(8), jax.device_count())\n"
    base = {
        "conftest.py": conftest,
        "library.py": library,
        "test_it.py": "import library\ndef test_it(): assert library.split()",
    }
    report = review(repo, base, {"library.py": library.replace("8", "2")}, counts="2,4")
    assert places(report) == [(Level.ERROR, "library.py:4")]
