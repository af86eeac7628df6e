"""Tests that need an earlier test of their file. The conftest.py does as pytest-dependency does."""

import pytest

from bot.model import Level
from tests.projects import places, review

CONFTEST = """
    import pytest

    passed = set()

    def pytest_runtest_logreport(report):
        passed.update([report.head_line] * (report.when == "call" and report.passed))

    def pytest_runtest_setup(item):
        if item.name == "test_skipped_alone" and "test_first" not in passed:
            pytest.skip("it depends on test_first")
"""
TESTS = """
    from devices import count
    from limit import MOST

    made = {}

    def test_first():
        made["count"] = count()

    def test_skipped_alone():
        assert count() <= MOST

    def test_raises_alone():
        assert count() == made["count"] <= MOST

    def test_fails_alike_alone():
        assert count() and made and made["count"] <= MOST
"""


@pytest.mark.parametrize(("most", "level"), [(8, Level.ERROR), (3, Level.NOTE)])
def test_a_failure_is_confirmed_and_looked_for_on_the_base_with_the_tests_that_it_needs(repo, most, level):
    base = {"conftest.py": CONFTEST, "limit.py": f"MOST = {most}", "test_it.py": TESTS}
    report = review(repo, base, {"limit.py": "MOST = 2"}, "test_it.py")
    assert {each for each, _ in places(report)} == {level}
    assert (sum(len(each.tests) for each in report.findings), report.unchecked) == (3, ())
    assert not any("race" in each.message for each in report.findings)
    assert all(each.command.startswith("ranksweep check test_it.py --counts") for each in report.findings)
    assert not any("still fails" in each.message for each in report.findings)


@pytest.mark.slow
def test_a_hang_that_an_earlier_test_causes_is_no_finding(repo):
    """Every second test of a process waits for a rank that never comes."""
    test = """
        import os, pytest, torch.distributed as dist

        @pytest.mark.parametrize("number", range(4))
        def test_it(number, tmp_path):
            size = 1 + ("USED" in os.environ)
            os.environ["USED"] = "1"
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=size)
            dist.destroy_process_group()
    """
    repo.write({"test_it.py": test})
    report = repo.report("test_it.py", "--counts", "1,2")
    assert (report.findings, sum("flaky" in each.why for each in report.unchecked)) == ((), 2)
