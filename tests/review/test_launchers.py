"""The ways in which tests start ranks, in tests/cases/launchers."""

import pytest

from bot.model import Kind, Status
from tests.projects import COUNT, outcomes


@pytest.fixture(scope="module")
def report(reviewed):
    # Many projects make warnings errors, and the probe must then cause none.
    return reviewed("launchers", PYTEST_ADDOPTS="-W error")


def test_one_fault_is_found_under_every_launcher(report):
    (found,) = [each for each in report.findings if each.kind is Kind.INDIVISIBLE]
    assert (found.path, found.passing_counts, found.failing_counts) == ("peers.py", (2,), (3,))
    assert {test.rpartition("::")[2] for test in found.tests} == {
        *("test_forked", "test_torchrun", "test_with_comms", "test_rows")
    }


def test_under_torchrun_the_tests_after_a_hang_still_run(report):
    (found,) = [each for each in report.findings if each.kind is Kind.HANG]
    assert "ranks 0-1 wait in all_reduce at test_under_torchrun.py:20; rank 2 left" in found.message
    assert outcomes(report)["test_sum"] == {2: Status.PASSED, 3: Status.PASSED}


def test_a_literal_size_is_tried_at_the_others(report):
    (item,) = (each for each in report.unchecked if each.what.endswith("TestLiteralSize::test_two"))
    assert item.why == "it holds only for 2 ranks: AssertionError at peers.py:7 (on 3 devices)"


def test_a_test_that_starts_pytest_again_for_its_other_ranks_is_a_gap_and_no_finding(repo):
    test = """
        import os, subprocess, sys, warnings, pytest
        from devices import count

        def test_it():
            with pytest.warns(UserWarning):
                for _ in range(1, count()):
                    subprocess.run([sys.executable, os.path.abspath(sys.argv[0]), *sys.argv[1:]], check=True)
                warnings.warn("started")
    """
    repo.write({"devices.py": COUNT, "test_it.py": test})
    report = repo.report("--counts", "1,2")
    (item,) = report.unchecked
    assert (report.findings, item.gap, "starts pytest again" in item.why) == ((), True, True)


@pytest.mark.slow
def test_one_that_says_how_many_ranks_it_wants_is_run_as_these_and_leaves_nothing_to_the_next(repo):
    """It starts them as Lightning does."""
    start = """
        import os, subprocess, sys
        import torch, torch.distributed as dist

        def summed(size):
            if "LOCAL_RANK" not in os.environ:
                os.environ.update(LOCAL_RANK="0", WORLD_SIZE=str(size))
                subprocess.Popen([sys.executable, os.path.abspath(sys.argv[0]), *sys.argv[1:]])
            dist.init_process_group("gloo", rank=int(os.environ["LOCAL_RANK"]), world_size=size)
            dist.all_reduce(total := torch.ones(1))
            dist.destroy_process_group()
            return total
    """
    test = "from start import summed\n" + "".join(f"def test_{n}(): assert summed(2) == 2\n" for n in "ab")
    repo.commit({"start.py": start})
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.findings, [each.outcomes[2] for each in report.tests]) == ((), [Status.PASSED] * 2)
    assert [each for each in report.unchecked if each.gap] == []
