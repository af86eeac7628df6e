"""Real PyTorch, on the correct code in tests/cases/cuda."""

import pytest

from bot.model import Status, Verdict
from tests.projects import outcomes

NEED_A_GPU = {
    "test_graphs_need_a_gpu": ({1: Status.NEEDS_GPU, 2: Status.NEEDS_GPU}, "torch.cuda.CUDAGraph"),
    "test_memory_needs_a_gpu": ({1: Status.PASSED, 2: Status.NEEDS_GPU}, "reads a GPU's memory"),
    "test_a_cpu_path_is_still_run": ({1: Status.PASSED, 2: Status.NEEDS_GPU}, "torch.cuda.CUDAGraph"),
    "test_a_mean_of_integers_needs_a_gpu": ({1: Status.NEEDS_GPU, 2: Status.NEEDS_GPU}, "a mean of int64"),
    "test_eight_bit_floats_need_a_gpu": ({1: Status.NEEDS_GPU, 2: Status.NEEDS_GPU}, "float8_e4m3fn"),
}


@pytest.fixture(scope="module")
def report(reviewed):
    return reviewed("cuda")


def test_the_simulation_causes_no_finding(report):
    assert (report.findings, report.verdict) == ((), Verdict.PARTLY_CHECKED)


def test_what_passes_on_gpus_passes_on_simulated_ones(report):
    simulated = {name: row for name, row in outcomes(report).items() if name not in NEED_A_GPU}
    assert len(simulated) == 14
    assert simulated == {name: {1: Status.PASSED, 2: Status.PASSED} for name in simulated}


@pytest.mark.parametrize("name", NEED_A_GPU)
def test_what_cannot_be_simulated_needs_a_gpu(report, name):
    row, words = NEED_A_GPU[name]
    (item,) = [item for item in report.unchecked if item.what.endswith(f"::{name}")]
    assert outcomes(report)[name] == row
    assert item.needs_gpu
    assert words in item.why


EXCHANGE = """
    import torch, torch.distributed as dist

    def work(rank, size, store):
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size)
        sent = list(torch.ones(2 * size, device="cuda").chunk(size))
        received = [torch.empty(4 // size, device="cuda") for _ in range(size)]
        dist.all_to_all(received, sent)
        assert all(each.sum() == 2 for each in received)

    def test_it(tmp_path):
        given = torch.cuda.device_count(), tmp_path / "store"
        torch.multiprocessing.start_processes(work, given, nprocs=given[0], start_method="fork")
"""


@pytest.mark.slow
def test_an_exchange_whose_sizes_fit_only_two_ranks_is_not_blamed_on_the_simulation(repo):
    repo.write({"test_it.py": EXCHANGE})
    (found,) = repo.report("--counts", "2,4").findings
    assert (found.failing_counts, found.source.strip()) == ((4,), "dist.all_to_all(received, sent)")
