"""Real ranks over gloo, in a world that has two of them whatever the count."""

import pytest

from bot.model import Kind, Status, Verdict
from tests.conftest import Repo
from tests.projects import outcomes, review

LIBRARY = """
    import torch
    import torch.distributed as dist

    def gathered(x):
        parts = [torch.zeros_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x)
        return parts

    def averaged(x):
        x = x.clone()
        dist.all_reduce(x)
        return x / torch.cuda.device_count()
"""
TESTS = """
    import socket
    import torch
    import torch.distributed as dist
    from library import averaged, gathered

    def work(rank):
        dist.init_process_group("gloo", "tcp://localhost:29611", rank=rank, world_size=2)
        rows = torch.arange(8.0).reshape(2, 4) + 0.5
        # As in a pool, where either worker may become rank 0.
        gathered(rows[(rank + torch.cuda.device_count() // 2) % 2])
        averaged(rows[rank])
        dist.destroy_process_group()

    def test_two_ranks():
        torch.multiprocessing.spawn(work, nprocs=2)

    def is_free(port):
        with socket.socket() as probe:
            try:
                probe.bind(("localhost", port))
            except OSError:
                return False
        return True

    def test_the_port_of_a_store_is_not_free():
        store = dist.TCPStore("localhost", 29612, 1, True)
        assert store and not is_free(29612)

    def test_two_stores_on_one_port():
        assert [dist.TCPStore("localhost", 29613, 1, True) for _ in range(torch.cuda.device_count() // 2)]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("fixed") / "repo")
    repo.write({"library.py": LIBRARY, "test_it.py": TESTS, ".github/ranksweep.yml": "probe_counts: []"})
    return repo.report("--counts", "2,4")


def test_only_a_result_that_the_devices_scale_is_a_mismatch(report):
    (found,) = report.findings
    assert (found.kind, "`averaged`" in found.message) == (Kind.MISMATCH, True)


def test_a_search_for_a_free_port_passes_over_that_of_a_moved_store(report):
    assert set(outcomes(report)["test_the_port_of_a_store_is_not_free"].values()) == {Status.PASSED}


def test_a_port_that_is_taken_is_a_gap(report):
    (item,) = [each for each in report.unchecked if each.what.endswith("on_one_port")]
    assert item.gap and item.why.startswith("a port was taken")


@pytest.mark.slow
def test_ranks_that_refuse_to_start_with_too_few_devices_are_no_hang(repo):
    test = """
        import multiprocessing, torch, torch.distributed as dist

        def work(rank, store):
            if rank >= torch.cuda.device_count():
                raise RuntimeError("no device is left")
            dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=3)

        def test_it(tmp_path):
            make = multiprocessing.get_context("spawn").Process
            ranks = [make(target=work, args=(rank, tmp_path / "store")) for rank in range(3)]
            [each.start() for each in ranks], [each.join() for each in ranks]
    """
    repo.write({"test_it.py": test})
    report = repo.report("test_it.py", "--counts", "1,2")
    assert (report.findings, bool(report.unchecked)) == ((), True)


@pytest.mark.parametrize("is_in_a_group", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_spawned_ranks_that_the_change_breaks_at_every_count_are_a_gap(repo, is_in_a_group):
    steps = ["scale(rank)", "dist.init_process_group('gloo', f'file://{store}', rank=rank, world_size=2)"]
    test = f"""
        import torch
        import torch.distributed as dist
        from package import scale

        def work(rank, store):
            {"; ".join(steps[::-1] if is_in_a_group else steps)}

        def test_it(tmp_path):
            torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)

        def test_alone():
            assert scale(0) == 1
    """
    library = "def scale(at):\n    return {}[at]\n"
    base = {"package/__init__.py": "from .scales import scale", "package/scales.py": library.format([1, 1])}
    change = {"package/scales.py": library.format([1])}
    report = review(repo, {**base, "test_it.py": test}, change, counts="1,2")
    (item,) = report.unchecked
    assert report.verdict is Verdict.PARTLY_CHECKED
    assert "IndexError: list index out of range at package/scales.py:2" in item.why


@pytest.mark.slow
def test_each_test_of_a_fixture_that_starts_the_ranks_is_tried_with_more(repo):
    library = """
        import torch, torch.distributed as dist

        def mean(own):
            dist.all_reduce(total := own.mean())
            return total / dist.get_world_size()
    """
    tests = """
        import library, pytest, torch, torch.distributed as dist

        def work(rank, size, folder):
            dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
            torch.save(library.mean(torch.arange(10.0).tensor_split(size)[rank]), folder / str(rank))

        @pytest.fixture(scope="module")
        def found(tmp_path_factory, world_size=2):
            given = world_size, tmp_path_factory.mktemp("ranks")
            torch.multiprocessing.start_processes(work, given, nprocs=world_size, start_method="fork")
            return torch.load(given[1] / "0")

        def test_shape(found):
            assert not found.shape

        def test_value(found):
            torch.testing.assert_close(found, torch.arange(10.0).mean())
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": tests}, "--no-fix-search", counts="2,4")
    assert outcomes(report)["test_value"][4] is not Status.PASSED
