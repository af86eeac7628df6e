"""Ranks that agree only because a test for one rank gives them all the same data."""

import pytest

from bot.model import Level
from tests.conftest import Repo
from tests.projects import edited, review

LIBRARY = """
    import torch
    import torch.distributed as dist

    def summed(x):
        dist.all_reduce(x)
        return x / dist.get_world_size()

    class Centre(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(3))

        def forward(self, x):
            self.centre = 0.5 * self.centre + 0.5 * summed(x.mean(0))

    def mean_row(x):
        return summed(x.mean(0))

    def mean_column(x):
        return summed(x.mean(1))

    def spread(x):
        return summed(x.square().mean(0))

    def gathered_loss(x):
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x)
        return (torch.cat(parts) @ torch.cat(parts).T).mean()

    BY_NAME = {each.__name__: each for each in (mean_row, mean_column, spread, gathered_loss)}
"""
EDITS = {
    "0.5 * summed(x.mean(0))": "0.5 * x.mean(0)",
    "return summed(x.mean(0))": "return summed(x.sum(0)) * 0 + x.mean(0)",
    "summed(x.mean(1))": "x.mean(1)",
    "x.square()": "(x * x)",
    "(torch.cat(parts) @": "(x @",
}
TESTS = """
    import library, pytest, torch
    import torch.distributed as dist

    @pytest.fixture
    def rows(tmp_path):
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
        yield torch.arange(1.0, 7).view(2, 3)
        dist.destroy_process_group()

    def test_centre(rows):
        (module := library.Centre())(rows)
        assert module.centre.min() > 0

    @pytest.mark.parametrize("name", ["mean_row", "mean_column", "spread", "gathered_loss"])
    def test_result(rows, name):
        assert library.BY_NAME[name](rows).min() > 0
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    changed = edited(LIBRARY, EDITS)
    repo = Repo(tmp_path_factory.mktemp("unequal") / "repo")
    return review(repo, {"library.py": LIBRARY, "test_it.py": TESTS}, {"library.py": changed}, counts="1,2")


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("test_centre", "the ranks' buffer `centre` differs after `Centre.forward`"),
        ("test_result[mean_row]", "the ranks get different results from `mean_row`"),
        ("test_result[mean_column]", "the ranks get different results from `mean_column`"),
    ],
)
def test_what_the_ranks_no_longer_share_is_a_warning(report, test, said):
    (found,) = (each for each in report.findings if each.tests == (f"test_it.py::{test}",))
    assert (found.level, said in found.message) == (Level.WARNING, True), found.message
    assert "with the test's data changed a little on each rank" in found.message


def test_a_result_that_is_still_shared_and_a_loss_over_gathered_rows_are_not_reported(report):
    assert len(report.findings) == 3


def test_a_function_with_a_finding_is_not_also_a_gap(report):
    assert [each.gap for each in report.coverage if each.name == "mean_column"] == [""]


@pytest.mark.slow
def test_a_result_that_is_still_shared_must_be_the_bases_on_unequal_data(repo):
    spread = "summed(x.square().mean(0))"
    old = LIBRARY.replace(spread, "summed((x - summed(x.mean(0))).square().mean(0))")
    new = LIBRARY.replace(spread, "summed(x.var(0, correction=0))").replace("x.mean(1)", "x.sum(1) / 3")
    report = review(repo, {"library.py": old, "test_it.py": TESTS}, {"library.py": new}, counts="1,2")
    (found,) = report.findings
    assert (found.level, found.tests) == (Level.WARNING, ("test_it.py::test_result[spread]",))
    assert "the result of `spread` is not the base's" in found.message


@pytest.mark.slow
def test_a_gradient_that_is_no_longer_reduced_shows_although_the_ranks_have_the_same_data(repo):
    library = """
        import torch, torch.distributed as dist

        def fit(rows, reduces):
            torch.manual_seed(0)
            model = torch.nn.Linear(3, 1)
            optimizer = torch.optim.Adam(model.parameters())
            model(rows).square().mean().backward()
            reduces(model)
            optimizer.step()
            return model

        def average(model):
            for each in [model.weight, model.bias]:
                dist.all_reduce(each.grad)
                each.grad /= dist.get_world_size()

        def add_up(model):
            for each in model.parameters():
                dist.all_reduce(each.grad)
                each.grad *= 1 / dist.get_world_size()
    """
    tests = (
        TESTS.partition("    def test_centre")[0]
        + """
    @pytest.mark.parametrize("name", ["average", "add_up"])
    def test_fit(rows, name):
        assert library.fit(rows, getattr(library, name)).weight.isfinite().all()
    """
    )
    edits = {"model.weight, model.bias": "model.weight", "*= 1 /": "/="}
    base = {"library.py": library, "test_it.py": tests}
    (found,) = review(repo, base, {"library.py": edited(library, edits)}, counts="1,2").findings
    assert (found.level, found.tests) == (Level.WARNING, ("test_it.py::test_fit[average]",))
    assert "differ after step 1: those of `bias`" in found.message
