"""New tests that fail on ranks which we added, beside older ones that pass there."""

import pytest

from bot.model import Level
from tests.conftest import Repo
from tests.projects import edited, review

LIBRARY = """
    import torch.distributed as dist

    def total(rows, is_paired=False, weight=1):
        rank, size = dist.get_rank(), dist.get_world_size()
        own = rows[rank::size].sum() * weight
        dist.all_reduce(own)
        return own

    def of_last(value, tp_size, is_quick=False):
        group = dist.new_subgroups(tp_size)[0]
        dist.broadcast(value, group_src=tp_size - 1, group=group)
        return value
"""
EDITS = {
    "rows[rank::size]": "(rows[rank::2] if is_paired else rows[rank::size])",
    "dist.all_reduce(own)": "dist.all_reduce(own.mul_(size if weight < 0 else 1))",
    "return value": "is_quick and dist.broadcast(value, 1, group)\n        return value",
}
TESTS = """
    import library, torch

    ROWS = torch.arange(8.0)

    def work(rank, size, store, function, arguments):
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        function(**arguments)
        torch.distributed.barrier()

    def launch(folder, function, world_size=2, **arguments):
        given = world_size, folder / "store", function, arguments
        torch.multiprocessing.start_processes(work, given, nprocs=world_size, start_method="fork")

    def check(expected=ROWS.sum(), **options):
        torch.testing.assert_close(library.total(ROWS, **options), torch.as_tensor(expected))

    def in_groups(**options):
        assert library.of_last(torch.ones(()), tp_size=2, **options) == 1

    def test_total(tmp_path):
        launch(tmp_path, check)

    def test_groups(tmp_path):
        launch(tmp_path, in_groups)
"""
NEW_TESTS = """
    def test_paired(tmp_path):
        launch(tmp_path, check, is_paired=True)

    def test_worked_out_for_two(tmp_path):
        launch(tmp_path, check, weight=-1, expected=-56.0)

    def test_by_options(tmp_path):
        launch(tmp_path, lambda: with_options({"is_paired": True}))

    def test_told_by_options(tmp_path):
        launch(tmp_path, lambda: with_options({"weight": -1, "expected": -56.0}))

    def with_options(options):
        check(**options)

    def test_quick(tmp_path):
        launch(tmp_path, in_groups, is_quick=True)
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    changed = edited(LIBRARY, EDITS)
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": LIBRARY, "test_it.py": TESTS}
    change = {"library.py": changed, "test_it.py": TESTS + NEW_TESTS}
    repo = Repo(tmp_path_factory.mktemp("siblings") / "repo")
    return review(repo, base, change, "--no-fix-search", counts="2,4")


@pytest.mark.parametrize(("test", "sibling"), [("test_paired", "test_total"), ("test_quick", "test_")])
def test_a_new_test_that_fails_where_one_like_it_passes_is_a_warning(report, test, sibling):
    (found,) = (each for each in report.findings if f"test_it.py::{test}" in each.tests)
    assert found.level is Level.WARNING
    assert f"`{sibling}" in found.message


def test_one_that_is_given_what_to_expect_is_only_listed(report):
    (item,) = (each for each in report.unchecked if each.what.endswith("test_worked_out_for_two"))
    assert item.why.startswith("it holds only for 2 ranks")


def test_options_may_come_in_a_dictionary(report):
    tests = {test for each in report.findings for test in each.tests}
    assert {test for test in tests if "options" in test} == {"test_it.py::test_by_options"}
