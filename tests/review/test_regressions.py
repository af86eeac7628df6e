"""Faults that only the base commit can tell from what is meant, with real PyTorch ranks."""

import pytest

from bot.model import Level, Status
from tests.conftest import Repo
from tests.projects import edited, review

LIBRARY = """
    import os
    import torch
    import torch.distributed as dist

    def host_group():
        each = int(os.environ.get("LOCAL_WORLD_SIZE", dist.get_world_size()))
        members = [[*range(first, first + each)] for first in range(0, dist.get_world_size(), each)]
        return [dist.new_group(ranks) for ranks in members][dist.get_rank() // each]

    def per_device(rate):
        each = int(os.environ.get("LOCAL_WORLD_SIZE", dist.get_world_size()))
        return rate / dist.get_world_size() if each else 0

    def local_rank():
        return dist.get_rank()

    def own_device():
        local = int(os.environ["LOCAL_RANK"])
        dist.all_reduce(torch.ones(1, device=local))
        return local // int(os.environ.get("LOCAL_WORLD_SIZE", torch.cuda.device_count()))

    def mean_loss(losses):
        total = losses.sum()
        dist.all_reduce(total)
        return total / dist.get_world_size()

    def own_loss(losses):
        dist.barrier()
        return losses.sum()

    def from_first(x, tp_size):
        group = dist.new_subgroups(tp_size)[0]
        dist.broadcast(x, group_src=0, group=group)
        return x

    def norm(parameters):
        square = sum(each.grad.square().sum() for each in parameters) * (dist.get_rank() == 0)
        dist.all_reduce(square)
        return square.sqrt()

    def redraw(codes):
        fresh = torch.randn(2)
        dist.broadcast(fresh, 0)
        codes.copy_(fresh)
        return len(codes)

    def head_of(rank, world_size):
        return rank * 2 // world_size

    def is_last(rank, world_size):
        return rank + 1 == world_size

    def own_rows(rows, parts):
        return rows.chunk(parts)

    def total(rows):
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        own = own_rows(rows, size)[rank].sum()
        if dist.is_initialized():
            dist.all_reduce(own)
        return own

    def saved(file):
        file.write_text("1")
        dist.barrier()
        return dist.get_world_size() * 0 + 1

    def logged(file):
        if not dist.get_rank():
            file.write_text("loss")
        dist.barrier()

    def checkpoint(model, file):
        wrapped = torch.nn.parallel.DistributedDataParallel(model) if dist.get_world_size() > 1 else model
        torch.save({"weights": model.state_dict()}, file)
        dist.barrier()
        return dist.get_world_size() * 0 + 1
"""
EDITS = {
    "[dist.new_group(ranks) for ranks in members][dist.get_rank() // each]": (
        "dist.new_group(members[dist.get_rank() // each])"
    ),
    "rate / dist.get_world_size()": "rate / each",
    "return dist.get_rank()\n": 'return int(os.environ["LOCAL_RANK"])\n',
    "return local // int(": "return abs(local) // int(",
    "    dist.all_reduce(total)\n    ": "",
    "barrier()": "barrier(None)",
    "group_src=0": "src=0",
    " * (dist.get_rank() == 0)": "",
    "dist.broadcast(fresh, 0)": "fresh += 0",
    "rank * 2 // world_size": "rank % min(2, world_size)",
    "rank + 1 == world_size": "rank == world_size - 1",
    "rows.chunk(parts)": "[rows[:8]] * parts",
    "* 0 + 1": "* 1 + 0",
    "if not dist.get_rank():": "if dist.is_initialized():",
    "model.state_dict()": "wrapped.state_dict()",
}
TESTS = """
    import library, os, pytest, time, torch
    import torch.distributed as dist

    def work(rank, size, store, case):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        if case == "groups":
            got = library.from_first(torch.ones(1), tp_size=2)
            assert got == 1
        elif case == "files":
            library.logged(store.with_name("log"))
        else:
            assert library.mean_loss(torch.ones(2) + rank) > 0 < library.own_loss(torch.ones(2) + rank)

    def on_hosts(rank, size, store, case):
        os.environ["LOCAL_RANK"] = str(rank)
        if case == "device":
            torch.cuda.set_device(rank)
        backend = "nccl" if case == "device" else "gloo"
        dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)
        if case == "group":
            dist.barrier(library.host_group())
        elif case == "rate":
            assert library.per_device(size) == 1
        elif case == "device":
            assert library.own_device() == 0
        else:
            assert library.local_rank() == rank

    @pytest.mark.parametrize("case", ["group", "rate", "device", "local"])
    def test_hosts(tmp_path, case):
        given = torch.cuda.device_count(), tmp_path / "store", case
        torch.multiprocessing.start_processes(on_hosts, given, nprocs=given[0], start_method="fork")

    STAGES = 2

    @pytest.mark.parametrize("case", ["losses", "groups", "files"])
    def test_ranks(tmp_path, case):
        given = STAGES, tmp_path / "store", case
        torch.multiprocessing.start_processes(work, given, nprocs=STAGES, start_method="fork")

    @pytest.fixture
    def group(tmp_path):
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
        yield
        dist.destroy_process_group()

    def test_norm(group):
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2)
        model(torch.ones(2)).sum().backward()
        assert library.norm(model.parameters()) > 0

    def test_redraw(group):
        assert library.redraw(torch.zeros(2)) == 2

    @pytest.mark.parametrize("size", [2])
    def test_heads(size):
        heads = [library.head_of(rank, size) for rank in range(size)]
        assert heads == sorted(heads)

    def test_total():
        found = library.total(torch.arange(8.0))
        # The other ranks end their sessions meanwhile.
        time.sleep(dist.is_initialized() and not dist.get_rank() and found == 28)
        assert found == 28

    def test_saved(group, tmp_path):
        assert library.saved(tmp_path / "file") == 1

    def test_keys(group, tmp_path):
        assert library.checkpoint(torch.nn.Linear(1, 1), tmp_path / str(dist.get_rank()))

    def test_saved_by_torch(group, tmp_path):
        assert library.checkpoint(torch.nn.Linear(1, 1), tmp_path / "file") == 1

    def test_last():
        world_size = 2
        assert library.is_last(1, world_size)
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    changed = edited(LIBRARY, EDITS)
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": LIBRARY, "test_it.py": TESTS}
    return review(Repo(tmp_path_factory.mktemp("regressions") / "repo"), base, {"library.py": changed})


@pytest.mark.parametrize(
    ("test", "level", "said"),
    [
        ("test_ranks[losses]", Level.WARNING, "the ranks get different results from `mean_loss`"),
        ("test_ranks[groups]", Level.ERROR, "fails on 4 devices, tp_size=2"),
        (
            "test_norm",
            Level.WARNING,
            "the result of `norm`, beside the base's, is 4.89898 instead of 2.44949",
        ),
        ("test_hosts[group]", Level.ERROR, "Ranks gave different lists to one call of `new_group`"),
        ("test_hosts[rate]", Level.WARNING, "fails on 2 hosts \N{MULTIPLICATION SIGN} 2 devices"),
        ("test_heads[2]", Level.ERROR, "fails on 4"),
        ("test_total", Level.ERROR, "fails on 4"),
        ("test_ranks[files]", Level.WARNING, "several ranks write `log`"),
        ("test_keys", Level.WARNING, "keys begin with `module.`, as in `module.weight`"),
    ],
)
def test_what_was_sound_on_the_base_is_a_finding(report, test, level, said):
    (found,) = (each for each in report.findings if each.tests == (f"test_it.py::{test}",))
    assert (found.level, said in found.message) == (level, True), found.message


def test_what_the_base_does_too_is_not_reported_and_a_guess_that_fails_is_not_listed(report):
    assert len([each for each in report.findings if each.evidence == "reproduced"]) == 9
    assert not [each for each in report.unchecked if "test_last" in each.what]


@pytest.mark.parametrize("test", ["test_saved", "test_saved_by_torch"])
def test_lifted_ranks_that_write_one_file_may_fail_by_chance_whatever_the_base_does(report, test):
    (item,) = (each for each in report.unchecked if each.what.endswith(test))
    assert item.why.startswith("it holds only for 1 rank")


def test_ranks_with_equal_data_do_not_vouch_for_a_lost_collective(report):
    (gap,) = (each.gap for each in report.coverage if each.name == "redraw")
    assert gap.startswith("it has lost a collective, and ran only on ranks with equal data")


def test_spawned_ranks_that_pass_on_hosts_close_the_gap_of_code_that_goes_by_them(report):
    (test,) = (each for each in report.tests if each.id.endswith("test_hosts[device]"))
    assert [*test.topologies.values()] == [Status.PASSED]
    assert [each.gap for each in report.coverage if each.name == "own_device"] == [""]


def test_code_that_only_now_looks_for_its_host_is_not_blamed_for_a_test_that_knows_one(report):
    (item,) = (each for each in report.unchecked if each.what.endswith("test_hosts[local]"))
    assert item.why.startswith("it may hold only on one host")


@pytest.mark.slow
def test_a_group_whose_size_is_a_parameter_keeps_it_in_a_larger_world(repo):
    tests = """
        import library, pytest, torch

        def work(rank, size, store, tp_size):
            torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
            assert library.from_first(torch.ones(1), tp_size) == 1

        @pytest.mark.parametrize("tp_size", [2])
        def test_it(tmp_path, tp_size, world_size=2):
            given = world_size, tmp_path / "store", tp_size
            torch.multiprocessing.start_processes(work, given, nprocs=world_size, start_method="fork")
    """
    base = {".github/ranksweep.yml": "probe_counts: []", "library.py": LIBRARY, "test_it.py": tests}
    changed = {"library.py": LIBRARY.replace("group_src=0", "src=0")}
    (found,) = review(repo, base, changed, "--no-fix-search", counts="2,4").findings
    assert (found.level, found.failing_topologies) == (Level.ERROR, ("4 devices, tp_size=2",))


def test_a_count_that_a_fixture_writes_out_is_raised_for_an_edited_helper_that_names_none(repo):
    library = """
        def padded(rows, divisor):
            return (rows * divisor)[: len(rows) + -len(rows) % divisor]

        class Workers:
            def __init__(self, gpus_per_node):
                self.world_size = gpus_per_node

            def share_out(self, rows):
                rows = padded(rows, self.world_size)
                return [rows[rank :: self.world_size] for rank in range(self.world_size)]
    """
    tests = """
        import library, pytest

        @pytest.fixture
        def workers():
            return library.Workers(gpus_per_node=2)

        def test_all_workers_get_as_many_rows(workers):
            assert len({*map(len, workers.share_out([7]))}) == 1
    """
    base = {"library.py": library, "test_it.py": tests}
    changed = {"library.py": library.replace("rows * divisor", "rows + rows")}
    (found,) = review(repo, base, changed, "--no-fix-search").findings
    assert (found.level, found.failing_counts) == (Level.ERROR, (4,))
